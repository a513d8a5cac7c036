"""GEMMs known to have passed. One that then fails casts doubt on the GPU, not on itself."""

from collections.abc import Container

from gemmtune.gemm import Shape, Solution, kernel_id
from gemmtune.worker.messages import Control


class Controls:
    def __init__(self) -> None:
        self._by_kernel: dict[str, Control] = {}

    def add(self, shape: Shape, solution: Solution) -> None:
        kernel = kernel_id(solution.kernel)
        if kernel not in self._by_kernel or shape.flops < self._by_kernel[kernel].shape.flops:
            self._by_kernel[kernel] = Control(shape, solution)

    def choose(self, attempt: int, doubtful: Container[str]) -> Control | None:
        """The cheapest first, and another kernel for each attempt where there is one."""
        sound = [control for kernel, control in self._by_kernel.items() if kernel not in doubtful]
        sound.sort(key=lambda control: control.shape.flops)
        return sound[attempt % len(sound)] if sound else None
