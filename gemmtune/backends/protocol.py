"""What a worker needs from a backend."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from gemmtune.gemm import Shape, Solution

if TYPE_CHECKING:
    import torch

    from gemmtune.backends.operands import Operands

BACKENDS = ("hipblaslt", "cublaslt", "cpu")

Knobs = tuple[int, ...]


class UnsupportedShapeError(Exception):
    """This library build cannot run the shape at all."""


class RefusedLaunchError(Exception):
    """The library declined to launch a solution. Nothing ran, and the device is sound."""


class OutOfMemoryError(Exception):
    """The shape does not fit in the memory that is free now."""


class DeviceError(Exception):
    """The runtime reported an error. The process must not be used again."""


@dataclass(frozen=True)
class Output:
    values: torch.Tensor  # [batch, m, n]
    stray_bytes: int  # changed in the guard bands and padding around the output
    roundings: int = 1  # how often the solution rounds a sum to the output type


class Problem(Protocol):
    """One shape, set up on one device.

    Running is split in two, `start_*` and `finish_*`, because the first half may load code and
    the second only waits for the device: they have different deadlines.
    """

    @property
    def space(self) -> Mapping[int, Knobs]:
        """Every distinct solution's index, with its settings where the library shows them."""

    @property
    def suggested(self) -> list[int]:
        """The library's own ranking. The first is its default."""

    def solution(self, index: int) -> Solution: ...

    def supports(self, index: int) -> bool: ...

    def load(self, operands: Operands) -> None: ...

    def start_glance(self, index: int) -> None:
        """Launch once. The time may come out too low, so it only serves to drop the hopeless."""

    def start_timing(self, index: int, launches: int) -> None: ...

    def finish_timing(self) -> float:
        """Microseconds a launch. A result that is not positive must be discarded."""

    def start_check(self, index: int) -> None:
        """Launch on the loaded operands, into an output full of NaN."""

    def finish_check(self) -> Output: ...

    def settle(self) -> None:
        """After a refused launch: wait for the device, and raise if the refusal hid a fault."""

    def close(self) -> None: ...


class Backend(Protocol):
    """One library on the one device that this process sees."""

    library_version: str
    library_fingerprint: str
    torch_device: str  # where torch may work

    @property
    def timing_method(self) -> str: ...

    def open(self, shape: Shape) -> Problem: ...
