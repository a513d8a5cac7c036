"""On gfx11, vLLM lengthens the rows of a weight that would all fall on one cache channel."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from gemmtune.formats.read_options import ReadOptions
from gemmtune.formats.shape_collector import GpuDependent
from gemmtune.gemm import Shape

_ALIASING_ROW_BYTES = 2048
_PADDING_BYTES = 128


def has_aliasing_rows(shape: Shape) -> bool:
    return shape.k * shape.dtype.size_bytes % _ALIASING_ROW_BYTES == 0


def padded_form(shape: Shape, gfx: str | None) -> Shape | None:
    """None where vLLM leaves the weight as it is."""
    if _pads(gfx) and shape.is_plain_linear and has_aliasing_rows(shape):
        return replace(shape, lda=shape.k + _PADDING_BYTES // shape.dtype.size_bytes)
    return None


@dataclass(frozen=True)
class AliasingShape(GpuDependent):
    file: Path = field(compare=False)
    packed: Shape

    def on(self, gfx: str | None, options: ReadOptions) -> tuple[Shape, ...]:
        # The packed form stays, since aiter's CSV can hold no other.
        padded = padded_form(self.packed, gfx)
        return (self.packed, padded) if padded else (self.packed,)

    def notice(self, gfx: str | None, options: ReadOptions) -> str | None:
        if not _pads(gfx):
            return None
        return (
            f"{self.file}: on {gfx}, vLLM pads weight rows that are a multiple of "
            f"{_ALIASING_ROW_BYTES} bytes. Such layers are tuned twice: padded for vLLM, and "
            "packed for aiter's CSV"
        )


def _pads(gfx: str | None) -> bool:
    return gfx is not None and gfx.startswith("gfx11")
