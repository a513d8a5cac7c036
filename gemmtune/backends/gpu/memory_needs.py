"""How much plain device memory a shape takes. It needs no GPU, and no torch."""

from typing import NamedTuple

from gemmtune.backends.gpu.placement import (
    GUARD_BYTES,
    MIB,
    ROTATION_BYTES,
    WORKSPACE_BYTES,
    aligned,
    operand_sizes,
)
from gemmtune.gemm import Shape

_STEP_BYTES = 64 * MIB  # so that similar shapes do not each allocate and fill again


class MemoryNeeds(NamedTuple):
    workspace_bytes: int
    inputs_bytes: int
    outputs_bytes: int
    check_bytes: int


def guarded_sizes(shape: Shape) -> list[int]:
    """Of the checked operands, each with a canary on both sides."""
    return [aligned(size) + 2 * GUARD_BYTES for size in operand_sizes(shape).values()]


def memory_needs(shape: Shape) -> MemoryNeeds:
    a, b, d = (aligned(matrix.size_bytes) for matrix in (shape.a, shape.b, shape.d))
    sets = 1 if a + b >= ROTATION_BYTES else -(-ROTATION_BYTES // (a + b + d)) + 1
    sizes = WORKSPACE_BYTES, sets * (a + b), sets * d, sum(guarded_sizes(shape))
    return MemoryNeeds(*(-(-size // _STEP_BYTES) * _STEP_BYTES for size in sizes))
