"""This causes real GPU faults, with no faulty kernel and no compiler."""

from collections.abc import Callable

from gemmtune.backends.gpu.engine import GpuBackend, GpuGemm
from gemmtune.backends.gpu.placement import aligned
from gemmtune.gemm import Shape


class OutOfBoundsGemm(GpuGemm):
    """This GEMM passes an operand's end as its start. In the audit, an unmapped page lies there."""

    def __init__(self, backend: GpuBackend, shape: Shape, operand: str) -> None:
        self._operand = operand
        super().__init__(backend, shape)

    def _launcher(self, index: int) -> Callable[[int, int, int, int], None]:
        launch, shape = super()._launcher(index), self._shape
        b_shift = aligned(shape.b.size_bytes) if self._operand == "B" else 0
        d_shift = aligned(shape.d.size_bytes) if self._operand == "D" else 0

        def launch_shifted(a: int, b: int, c: int, d: int) -> None:
            launch(a, b + b_shift, c + d_shift, d + d_shift)

        return launch_shifted
