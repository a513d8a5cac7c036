"""aiter's padding rule: which row serves a token count that has no row of its own."""

from collections.abc import Container

from gemmtune.consumers.aiter.rows import has_key
from gemmtune.gemm import Shape
from gemmtune.sizes import Runs, Sizes

CAPPED_M, _CAPPED_ABOVE_N = 8192, 4096
_LARGEST_BATCH = 1 << 17  # tokens in one step, where the rule sets no limit


def padded_size(m: int) -> int:
    step = 16 if m <= 256 else 32 if m <= 1024 else 64 if m <= 4096 else 128
    return -(-m // step) * step


def lookup_order(m: int, n: int) -> tuple[int, int, int]:
    """The values of M that aiter tries, in order."""
    is_capped = m > CAPPED_M and n > _CAPPED_ABOVE_N
    return m, padded_size(m), CAPPED_M if is_capped else 1 << (m - 1).bit_length()


def serves_all_larger(layer: Shape, m: int) -> bool:
    """Whether the layer's row for `m` takes every larger M that has none nearer."""
    return m == CAPPED_M and layer.n > _CAPPED_ABOVE_N and has_key(layer)


def captured_sizes(shape: Shape) -> Sizes:
    """Those of `routed_runs` up to twice the row's M."""
    samples = routed_samples(shape)
    return Sizes.between(samples[0], samples[-1]) - Sizes.of([shape.m]) if samples else Sizes()


def serving_row(m: int, n: int, rows: Container[int]) -> int | None:
    return next((row for row in lookup_order(m, n) if row in rows), None)


def routed_runs(shape: Shape) -> Runs:
    """Returns every other M that this shape's row can come to serve.

    Where there is no largest, these are every M up to twice the row's, and beyond that each power
    of two and the size before it, up to 131,072.
    """
    if not (samples := routed_samples(shape)):
        return ()
    runs, last = [(samples[0], shape.m - 1)], samples[-1]
    if last > shape.m:
        runs.append((shape.m + 1, last))
    while shape.m < last < _LARGEST_BATCH:
        last *= 2
        runs.append((last - 1, last))
    return tuple(runs)


def routed_samples(shape: Shape) -> list[int]:
    """The smallest, an odd and the largest other M that this shape's row can come to serve.

    Other rows are ignored, since they may fail or be deleted. Where there is no largest, twice
    the row's M stands for it.
    """
    if not has_key(shape):
        return []
    row = shape.m
    starts = (1, row // 2 + 1, *(row - step + 1 for step in (128, 64, 32, 16)))
    routed = [m for m in starts if 0 < m < row and row in lookup_order(m, shape.n)]
    if not routed:
        return []
    smallest = min(routed)
    largest = 2 * row if row in lookup_order(2 * row, shape.n) else row - 1
    return sorted({smallest, min((smallest + row) // 2 | 1, row - 1), largest})
