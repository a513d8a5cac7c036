"""Surrounds checked operands with NaN, and reads the output back along with what surrounds it."""

import ctypes
from collections.abc import Mapping
from functools import lru_cache

import torch

from gemmtune.backends.gpu.placement import GUARD_BYTES, Site
from gemmtune.backends.gpu.runtime import Stream
from gemmtune.backends.operands import torch_dtype, view_matrix
from gemmtune.gemm import DType, Matrix, Shape

HOST_BYTES = 8 * 2 * GUARD_BYTES  # for the canaries of A to D, a bias, two scales and the workspace


def _filler(name: str, shape: Shape) -> int:
    """NaN in the operand's type, so that a stray read spoils the output too."""
    if name in ("C", "D"):
        return shape.out_dtype.filler_byte
    types = {"A": shape.dtype, "B": shape.b_dtype or shape.dtype}
    return types.get(name, DType.FP32).filler_byte


def with_filled_padding(c: torch.Tensor, shape: Shape) -> torch.Tensor:
    """C is copied over D, whose padding must still hold the canary."""
    memory = torch.full_like(c.view(torch.uint8), _filler("C", shape))
    _element_bytes(memory, shape.d).copy_(_element_bytes(c.view(torch.uint8), shape.d))
    return memory


def fill(stream: Stream, shape: Shape, site: Site) -> None:
    buffer = site.buffer
    total_bytes = site.before_bytes + buffer.size_bytes + site.after_bytes
    stream.fill(buffer.address - site.before_bytes, _filler(buffer.name, shape), total_bytes)


def surround(stream: Stream, shape: Shape, site: Site) -> None:
    for _, address, size_bytes in _bands(site):
        stream.fill(address, _filler(site.buffer.name, shape), size_bytes)


def read_back(
    stream: Stream, shape: Shape, sites: Mapping[str, Site], torch_device: str, pinned: int
) -> tuple[torch.Tensor, str | None]:
    """The output as [batch, m, n], and which canary has changed, if any has.

    The canaries pass through the HOST_BYTES at `pinned`.
    """
    matrix = shape.d
    output = torch.empty(matrix.size_bytes, dtype=torch.uint8, device=torch_device)
    if output.is_cuda:
        torch.cuda.synchronize()  # torch may still be using this memory, on its own stream
    stream.copy(output.data_ptr(), sites["D"].buffer.address, output.numel())
    bands = [(name, *band) for name, site in sites.items() for band in _bands(site)]
    copies = range(pinned, pinned + HOST_BYTES, GUARD_BYTES)[: len(bands)]
    for (*_, address, size_bytes), copy in zip(bands, copies, strict=True):
        stream.copy(copy, address, size_bytes)
    stream.synchronize()

    values = view_matrix(output.view(torch_dtype(matrix.dtype)), matrix)
    for (name, side, _, size_bytes), copy in zip(bands, copies, strict=True):
        found, filler = ctypes.string_at(copy, size_bytes), _filler(name, shape)
        if not _whole_canary(filler).startswith(found):
            return values, f"it changed {size_bytes - found.count(filler)} bytes {side} {name}"
    if matrix.elements > values.numel():
        differs = output != _filler("D", shape)
        _element_bytes(differs, matrix).fill_(False)
        if changed := int(differs.sum()):
            return values, f"it changed {changed} bytes in the padding of D"
    return values, None


@lru_cache
def _whole_canary(filler: int) -> bytes:
    return bytes([filler]) * GUARD_BYTES


def _element_bytes(memory: torch.Tensor, matrix: Matrix) -> torch.Tensor:
    """Of a tensor with one entry for each byte, those that are not padding."""
    size = matrix.dtype.size_bytes
    sizes = matrix.batch, matrix.columns, matrix.rows * size
    return memory.as_strided(sizes, (matrix.batch_stride * size, matrix.ld * size, 1))


def _bands(site: Site) -> list[tuple[str, int, int]]:
    start, end = site.buffer.address, site.buffer.address + site.buffer.size_bytes
    bands = [
        ("before", start - site.before_bytes, site.before_bytes),
        ("after", end, site.after_bytes),
    ]
    return [band for band in bands if band[2]]
