"""A real GPU fault with no faulty kernel and no compiler."""

from gemmtune.backends.gpu.engine import GpuGemm
from gemmtune.backends.gpu.placement import aligned


class OutOfBoundsGemm(GpuGemm):
    """Tells the kernel that B starts where it ends, which in the audit is an unmapped page."""

    def _addresses(self) -> dict[str, int]:
        addresses = super()._addresses()
        if "B" in addresses:
            addresses["B"] += aligned(self._shape.b.size_bytes)
        return addresses
