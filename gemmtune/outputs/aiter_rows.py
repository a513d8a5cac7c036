"""One row of aiter's tuned CSV: its columns, its key and its spelling."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from gemmtune.gemm import DType, Identity, Scale, Shape, Solution

COLUMNS = (
    *("gfx", "cu_num", "M", "N", "K", "bias", "dtype", "outdtype", "scaleAB", "bpreshuffle"),
    *("libtype", "solidx", "splitK", "us", "kernelName", "err_ratio", "tflops", "bw"),
)
HEADER = ",".join(COLUMNS)
TORCH_NAMES = {dtype: f"torch.{dtype.value}" for dtype in DType}

_SIZE_BYTES = {name: dtype.size_bytes for dtype, name in TORCH_NAMES.items()}
_SHORTEST_TIME_US = 0.0001  # aiter's checks reject a time of 0


class Key(NamedTuple):
    """The ten columns by which aiter looks a row up. The dtypes are spelt `torch.bfloat16`."""

    gfx: str
    cu_num: int
    m: int
    n: int
    k: int
    bias: bool
    dtype: str
    out_dtype: str
    scaled: bool
    preshuffled: bool


@dataclass(frozen=True)
class TunedRow:
    """A shape's winner."""

    shape: Shape
    solution: Solution
    time_us: float


def key_of(identity: Identity, shape: Shape) -> Key:
    return Key(
        identity.gfx,
        identity.cu_num,
        shape.m,
        shape.n,
        shape.k,
        shape.bias,
        TORCH_NAMES[shape.dtype],
        TORCH_NAMES[shape.out_dtype],
        shape.scale is not Scale.NONE,
        shape.preshuffled,
    )


def layer_then_m(key: Key) -> tuple[int, int, str, str, bool, bool, bool, int]:
    return key.n, key.k, key.dtype, key.out_dtype, key.bias, key.scaled, key.preshuffled, key.m


def format_row(key: Key, libtype: str, row: TunedRow) -> str:
    time_us = max(round(row.time_us, 4), _SHORTEST_TIME_US)
    tflops = row.shape.flops / time_us / 1e6
    # Shape.size_bytes gives the same number, but would double the time of a large write.
    moved_bytes = (key.m + key.n) * key.k * _SIZE_BYTES[key.dtype]
    moved_bytes += key.m * key.n * _SIZE_BYTES[key.out_dtype]
    return (
        f"{key.gfx},{key.cu_num},{key.m},{key.n},{key.k},{key.bias},{key.dtype},{key.out_dtype},"
        f"{key.scaled},{key.preshuffled},{libtype},{row.solution.index},0,{time_us:.4f},"
        f"{_escaped(row.solution.kernel)},0.0,{tflops:.2f},{moved_bytes / time_us / 1e3:.2f}"
    )


def join_cells(cells: Iterable[str]) -> str:
    return ",".join(map(_escaped, cells))


def _escaped(cell: str) -> str:
    # Not csv.writer: it walks each character, and kernel names have hundreds.
    if "\n" in cell or "\r" in cell:
        cell = re.sub(r"[\r\n]+", " ", cell)  # a row must stay one line to be read back
    if "," in cell or '"' in cell:
        return '"' + cell.replace('"', '""') + '"'
    return cell
