"""Says which kind of fp8 a GPU has."""

from gemmtune.gemm import DType


def own_fp8(gfx: str | None) -> DType | None:
    """Returns the e4m3 type of an architecture, or None where there is no GPU."""
    if gfx is None or gfx == "cpu":
        return None
    return DType.FP8_FNUZ if gfx.startswith("gfx94") else DType.FP8
