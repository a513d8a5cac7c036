"""Settles which fp8 a log means: hipBLASLt has one name for both, and means the GPU's kind."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from gemmtune.gemm import DType, Shape
from gemmtune.inputs.call import Call
from gemmtune.inputs.own_fp8 import own_fp8
from gemmtune.inputs.read_options import ReadOptions
from gemmtune.inputs.shape_collector import GpuDependent, LeftOut, shape_or_left_out

_TORCH_NAMES = {
    DType.FP8: {"f8_r": "float8_e4m3fn", "bf8_r": "float8_e5m2"},
    DType.FP8_FNUZ: {"f8_r": "float8_e4m3fnuz", "bf8_r": "float8_e5m2fnuz"},
}


def has_ambiguous_fp8(call: Call) -> bool:
    """Says whether a matrix of the call has the type f8_r or bf8_r."""
    types = (call.a_type, call.b_type, call.out_type)
    return any(name in _TORCH_NAMES[DType.FP8] for name in types)


@dataclass(frozen=True)
class AmbiguousFp8Call(GpuDependent):
    """This is a logged call whose fp8 types are known only once the GPU is."""

    file: Path = field(compare=False)  # where it first occurs
    line: int = field(compare=False)
    call: Call

    def on(self, gfx: str | None, options: ReadOptions) -> tuple[Shape | LeftOut, ...]:
        names = _TORCH_NAMES[own_fp8(gfx) or _given_fp8(options) or DType.FP8]
        a, b, out = (
            names.get(name, name)
            for name in (self.call.a_type, self.call.b_type, self.call.out_type)
        )
        call = replace(self.call, a_type=a, b_type=b, out_type=out)
        return (shape_or_left_out(self.file, self.line, call),)

    def notice(self, gfx: str | None, options: ReadOptions) -> str | None:
        if own := own_fp8(gfx):
            return f"{self.file}: f8_r is read as {own.value}, the fp8 of {gfx}"
        if _given_fp8(options):
            return None
        return (
            f"{self.file}: f8_r is ambiguous with no GPU to ask, and is read as {DType.FP8.value}. "
            f"For a log from gfx942 (MI300), give --indtype {DType.FP8_FNUZ.value}"
        )


def _given_fp8(options: ReadOptions) -> DType | None:
    """Returns the kind of fp8 that --indtype names. Its e4m3 and its e5m2 name it alike."""
    if options.in_dtype is None:
        return None
    for fp8, names in _TORCH_NAMES.items():
        if options.in_dtype.value in names.values():
            return fp8
    return None
