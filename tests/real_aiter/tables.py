"""Rows for the tables that an installation ships, in the 18 columns of today's aiter."""

from collections.abc import Iterable
from pathlib import Path

from gemmtune.gemm import Scale, Shape

HEADER = (
    "gfx,cu_num,M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle,"
    "libtype,solidx,splitK,us,kernelName,err_ratio,tflops,bw"
)
SGLANG_HEADER = f"{HEADER},base_libtype,base_solidx,base_splitK,base_kernelName,rocm"


def row(
    shape: Shape,
    libtype: str = "asm",
    index: int = 3,
    time_us: float = 0.5,
    kernel: str = "theirs",
    gfx: str = "gfx942",
    cu_num: int = 304,
) -> str:
    types = f"torch.{shape.dtype.value},torch.{shape.out_dtype.value}"
    key = f"{gfx},{cu_num},{shape.m},{shape.n},{shape.k},{shape.bias},{types}"
    key += f",{shape.scale is not Scale.NONE},{shape.preshuffled}"
    return f"{key},{libtype},{index},0,{time_us},{kernel},0.0,1.0,1.0"


def write_table(path: Path, rows: Iterable[str], header: str = HEADER) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *rows, ""]))
    return path
