"""Decides where operands lie in device memory."""

from dataclasses import dataclass
from itertools import accumulate

from gemmtune.backends.operands import random_block
from gemmtune.backends.protocol import OutOfMemoryError
from gemmtune.backends.runtime import Stream
from gemmtune.gemm import Buffer, DType, Scale, Shape

MIB = 1 << 20
WORKSPACE_BYTES = 256 * MIB  # what aiter gives the library
ROTATION_BYTES = 512 * MIB  # twice MI300's last cache, which HIP does not report
GUARD_BYTES = 64 << 10
ADDRESS_LINE_BYTES = 4 << 30

_SLACK_BYTES = 2 * MIB
_ALIGNMENT_BYTES = 512  # as in torch's allocator
_PLACEMENT_TRIES = 3


def aligned(size_bytes: int) -> int:
    return -(-size_bytes // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES


def touches_address_line(address: int, size_bytes: int) -> bool:
    return (address - 1) // ADDRESS_LINE_BYTES != (address + size_bytes) // ADDRESS_LINE_BYTES


class Region:
    """A plain allocation with slack at both ends, clear of the 4 GiB address lines if possible.

    Some kernels seem to do 32-bit address arithmetic, and fault only at such a line.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._allocation = 0
        self._cursor = 0
        self.size_bytes = 0

    @property
    def address(self) -> int:
        return self._allocation + _SLACK_BYTES

    def grow_to(self, size_bytes: int) -> None:
        if size_bytes <= self.size_bytes:
            return
        self.release()
        total_bytes = size_bytes + 2 * _SLACK_BYTES
        # Holding on to a badly placed allocation makes the next one lie elsewhere.
        tries = [self._stream.allocate(total_bytes)]
        while (
            touches_address_line(tries[-1], total_bytes)
            and len(tries) < _PLACEMENT_TRIES
            and total_bytes < min(ADDRESS_LINE_BYTES, self._stream.free_bytes() // 2)
        ):
            tries.append(self._stream.allocate(total_bytes))
        self._allocation, self.size_bytes = tries.pop(), size_bytes
        for address in tries:
            self._stream.free(address)

    def release(self) -> None:
        if self._allocation:
            self._stream.free(self._allocation)
        self._allocation = self.size_bytes = self._cursor = 0

    def take(self, size_bytes: int) -> int:
        """The next piece of the region, used as a ring."""
        if self._cursor + size_bytes > self.size_bytes:
            self._cursor = 0
        address = self.address + self._cursor
        self._cursor += size_bytes
        return address


@dataclass(frozen=True)
class Site:
    """An operand's place, and how many bytes on each side may be used as a canary."""

    buffer: Buffer
    before_bytes: int = GUARD_BYTES
    after_bytes: int = GUARD_BYTES


def operand_sizes(shape: Shape) -> dict[str, int]:
    sizes = {"A": shape.a.size_bytes, "B": shape.b.size_bytes, "D": shape.d.size_bytes}
    if shape.bias:
        sizes["bias"] = shape.n * shape.out_dtype.size_bytes
    if shape.scale is not Scale.NONE:
        per_row = shape.scale is Scale.ROW
        sizes["scale A"], sizes["scale B"] = (4 * shape.n, 4 * shape.m) if per_row else (4, 4)
    return sizes


class Arena:
    """All the device memory of a worker. It is kept from shape to shape, and only grows.

    Timed launches take their inputs from a ring of random numbers, which serves every shape of
    one type without being filled again.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.workspace, self.inputs, self.outputs, self._check = (Region(stream) for _ in range(4))
        self._filled_with: DType | None = None

    def place(self, shape: Shape) -> dict[str, Site]:
        """Makes room for the shape, and returns the plain sites of its checked operands."""
        a, b, d = (aligned(matrix.size_bytes) for matrix in (shape.a, shape.b, shape.d))
        sizes = operand_sizes(shape)
        pieces = [aligned(size) + 2 * GUARD_BYTES for size in sizes.values()]
        sets = 1 if a + b >= ROTATION_BYTES else -(-ROTATION_BYTES // (a + b + d)) + 1
        self._provide(
            {
                self.workspace: WORKSPACE_BYTES,
                self.inputs: sets * (a + b),
                self.outputs: sets * d,
                self._check: sum(pieces),
            }
        )
        self._fill_inputs(shape.dtype)
        starts = accumulate(pieces, initial=self._check.address + GUARD_BYTES)
        return {
            name: Site(Buffer(name, start, size))
            for (name, size), start in zip(sizes.items(), starts, strict=False)
        }

    def _provide(self, needs: dict[Region, int]) -> None:
        # Round up, so that similar shapes do not each allocate and fill again.
        needs = {region: -(-size // (64 * MIB)) * 64 * MIB for region, size in needs.items()}
        growth_bytes = sum(max(0, size - region.size_bytes) for region, size in needs.items())
        if growth_bytes == 0:
            return
        free_bytes = self._stream.free_bytes() - 2 * _SLACK_BYTES * len(needs)
        usable_bytes = free_bytes + sum(region.size_bytes for region in needs)
        if sum(needs.values()) > usable_bytes:
            raise OutOfMemoryError(
                f"needs {sum(needs.values()) // MIB} MiB of GPU memory, "
                f"and {max(0, usable_bytes) // MIB} MiB are free"
            )
        if growth_bytes > free_bytes:
            for region in needs:
                region.release()
        if needs[self.inputs] > self.inputs.size_bytes:
            self._filled_with = None
        for region, size_bytes in needs.items():
            region.grow_to(size_bytes)

    def _fill_inputs(self, dtype: DType) -> None:
        if self._filled_with is dtype:
            return
        block = random_block(dtype, seed=0)
        start, size_bytes = self.inputs.address, self.inputs.size_bytes
        filled_bytes = block.numel() * dtype.size_bytes
        self._stream.copy(start, block.data_ptr(), filled_bytes)
        while filled_bytes < size_bytes:
            step_bytes = min(filled_bytes, size_bytes - filled_bytes)
            self._stream.copy(start + filled_bytes, start, step_bytes)
            filled_bytes += step_bytes
        self._stream.synchronize()
        self._filled_with = dtype
