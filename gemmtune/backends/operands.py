"""Random operands as torch tensors, laid out in memory as the library reads them."""

from dataclasses import dataclass, replace
from functools import lru_cache

import torch

from gemmtune.gemm import DType, Matrix, Scale, Shape

# Repeating a block is far quicker than drawing every number. A prime length keeps rows distinct.
_BLOCK_ELEMENTS = 1_048_573
PRODUCT_DEVIATION = 4.0  # of an unscaled output, whatever K is: fp16 and fp8 hold it with room


def torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.value)
    return found


def nan_byte(dtype: DType) -> int:
    """Memory filled with this byte reads as NaN."""
    return 0x80 if dtype is DType.FP8_FNUZ else 0xFF


@lru_cache(maxsize=16)
def random_block(
    dtype: DType, seed: int, deviation: float = 1.0, device: str = "cpu"
) -> torch.Tensor:
    values = torch.randn(_BLOCK_ELEMENTS, generator=torch.Generator().manual_seed(seed))
    return (values * deviation).to(torch_dtype(dtype)).to(device)


def random_values(
    dtype: DType, count: int, seed: int, deviation: float = 1.0, device: str = "cpu"
) -> torch.Tensor:
    # Repeated as bytes, because torch has few operations on fp8.
    block = random_block(dtype, seed, deviation, device)[:count].view(torch.uint8)
    return block.repeat(-(-count // _BLOCK_ELEMENTS)).view(torch_dtype(dtype))[:count]


def view_matrix(memory: torch.Tensor, matrix: Matrix) -> torch.Tensor:
    """Column-major memory as [batch, columns, rows], without its padding."""
    return memory.view(matrix.batch, matrix.columns, matrix.ld)[:, :, : matrix.rows]


def view_weights(memory: torch.Tensor, shape: Shape) -> torch.Tensor:
    """[batch, n, k]"""
    stored = view_matrix(memory, shape.a)
    return stored if shape.transposes_a else stored.mT


def view_activations(memory: torch.Tensor, shape: Shape) -> torch.Tensor:
    """[batch, m, k]"""
    stored = view_matrix(memory, shape.b)
    return stored.mT if shape.transposes_b else stored


def preshuffle(weights: torch.Tensor, shape: Shape) -> torch.Tensor:
    """The bytes of packed weights in aiter's (16, 16) order: tiles of 16 rows by 16 bytes."""
    tiles = weights.view(torch.uint8).view(shape.n // 16, 16, -1, 16)
    return tiles.permute(0, 2, 1, 3).contiguous().view(-1)


@dataclass(frozen=True)
class Operands:
    shape: Shape
    a: torch.Tensor  # the weights' memory, never shuffled
    b: torch.Tensor  # the activations' memory
    bias: torch.Tensor | None
    scale_a: torch.Tensor | None  # 1 or n numbers
    scale_b: torch.Tensor | None  # 1 or m numbers

    def first_rows(self, m: int) -> "Operands":
        """The same problem with fewer tokens. Only for a plain linear shape."""
        shape = replace(self.shape, m=m)
        scale_b = None if self.scale_b is None else self.scale_b[:m]
        return replace(self, shape=shape, b=self.b[: shape.b.elements], scale_b=scale_b)


def make_operands(shape: Shape, device: str) -> Operands:
    deviation = (PRODUCT_DEVIATION / shape.k**0.5) ** 0.5
    generator = torch.Generator().manual_seed(0)

    def scales(rows: int) -> torch.Tensor | None:
        if shape.scale is Scale.NONE:
            return None
        # Well below 1, so that a kernel that ignores a scale is far off.
        count = rows if shape.scale is Scale.ROW else 1
        return (0.4 + 0.4 * torch.rand(count, generator=generator)).to(device)

    return Operands(
        shape,
        a=random_values(shape.dtype, shape.a.elements, 1, deviation, device),
        b=random_values(shape.dtype, shape.b.elements, 2, deviation, device),
        bias=random_values(shape.bias_dtype, shape.n, 3, device=device) if shape.bias else None,
        scale_a=scales(shape.n),
        scale_b=scales(shape.m),
    )
