"""Surrounds checked operands with NaN, and reads the output back along with what surrounds it."""

from collections.abc import Mapping

import torch

from gemmtune.backends.gpu.placement import Site
from gemmtune.backends.gpu.runtime import Stream
from gemmtune.backends.operands import nan_byte, torch_dtype, view_matrix
from gemmtune.gemm import DType, Shape


def _filler(name: str, shape: Shape) -> int:
    """NaN in the operand's type, so that a stray read spoils the output too."""
    types = {"A": shape.dtype, "B": shape.dtype, "D": shape.out_dtype}
    return nan_byte(types.get(name, DType.FP32))


def fill(stream: Stream, shape: Shape, site: Site) -> None:
    buffer = site.buffer
    total_bytes = site.before_bytes + buffer.size_bytes + site.after_bytes
    stream.fill(buffer.address - site.before_bytes, _filler(buffer.name, shape), total_bytes)


def surround(stream: Stream, shape: Shape, site: Site) -> None:
    for _, address, size_bytes in _bands(site):
        stream.fill(address, _filler(site.buffer.name, shape), size_bytes)


def read_back(
    stream: Stream, shape: Shape, sites: Mapping[str, Site], torch_device: str
) -> tuple[torch.Tensor, str | None]:
    """The output as [batch, m, n], and which canary has changed, if any has."""
    bands = [(name, *band) for name, site in sites.items() for band in _bands(site)]
    sizes = [size_bytes for *_, size_bytes in bands]
    output = torch.empty(shape.d.size_bytes, dtype=torch.uint8, device=torch_device)
    copies = torch.empty(sum(sizes), dtype=torch.uint8, device=torch_device)
    if output.is_cuda:
        torch.cuda.synchronize()  # torch may still be using this memory, on its own stream
    stream.copy(output.data_ptr(), sites["D"].buffer.address, output.numel())
    for (*_, address, size_bytes), copy in zip(bands, copies.split(sizes), strict=True):
        stream.copy(copy.data_ptr(), address, size_bytes)
    stream.synchronize()

    matrix = shape.d
    values = view_matrix(output.view(torch_dtype(matrix.dtype)), matrix)
    for (name, side, *_), copy in zip(bands, copies.cpu().split(sizes), strict=True):
        if changed := int((copy.numpy() != _filler(name, shape)).sum()):
            return values, f"it changed {changed} bytes {side} {name}"
    if matrix.ld > matrix.rows:
        columns = output.view(-1, matrix.ld * matrix.dtype.size_bytes)
        padding = columns[:, matrix.rows * matrix.dtype.size_bytes :]
        if changed := int((padding != _filler("D", shape)).sum()):
            return values, f"it changed {changed} bytes in the padding of D"
    return values, None


def _bands(site: Site) -> list[tuple[str, int, int]]:
    start, end = site.buffer.address, site.buffer.address + site.buffer.size_bytes
    bands = [
        ("before", start - site.before_bytes, site.before_bytes),
        ("after", end, site.after_bytes),
    ]
    return [band for band in bands if band[2]]
