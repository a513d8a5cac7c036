"""Real GPU faults with no faulty kernel and no compiler."""

from collections.abc import Callable

from gemmtune.backends.gpu.engine import GpuBackend, GpuGemm
from gemmtune.backends.gpu.placement import aligned
from gemmtune.gemm import Shape


class OutOfBoundsGemm(GpuGemm):
    """Says that an operand starts where it ends, which in the audit is an unmapped page."""

    def __init__(self, backend: GpuBackend, shape: Shape, operand: str) -> None:
        self._operand = operand
        super().__init__(backend, shape)

    def _launcher(self, index: int) -> Callable[[int, int, int, int], None]:
        launch, shape = super()._launcher(index), self._shape
        b_shift = aligned(shape.b.size_bytes) if self._operand == "B" else 0
        d_shift = aligned(shape.d.size_bytes) if self._operand == "D" else 0
        return lambda a, b, c, d: launch(a, b + b_shift, c + d_shift, d + d_shift)
