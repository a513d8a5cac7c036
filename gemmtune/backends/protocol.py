"""What a worker needs from a backend."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from gemmtune.gemm import Buffer, Family, Placement, Shape, Solution
from gemmtune.journal.records import TimingMethod

if TYPE_CHECKING:
    import torch

    from gemmtune.backends.operands import Operands

BACKENDS = ("hipblaslt", "cublaslt", "cpu")


class UnsupportedShapeError(Exception):
    """This library build cannot run the shape at all."""


def refuse_unsupported_mixes(shape: Shape) -> None:
    if mixes := shape.unsupported_mixes:
        raise UnsupportedShapeError(f"gemmtune does not tune {' or '.join(mixes)}")


class RefusedLaunchError(Exception):
    """The library declined to launch a solution. Nothing ran, and the device is sound."""


class OutOfMemoryError(Exception):
    """The shape does not fit in the memory that is free now."""


class DeviceError(Exception):
    """The runtime reported an error. The process must not be used again."""


@dataclass(frozen=True)
class Output:
    values: torch.Tensor  # [batch, m, n]
    stray_write: str | None = None  # what changed that should not have
    roundings: int = 1  # how often the solution rounds a sum to the output type


class Gemm(Protocol):
    """One shape, set up on one device.

    Running is split in two, `start_*` and `finish_*`, because the first half may load code and
    the second only waits for the device: they have different deadlines.
    """

    @property
    def space(self) -> Mapping[int, Family]:
        """Every distinct solution's index, with its family."""

    @property
    def suggested(self) -> list[int]:
        """The library's own ranking. The first is its default."""

    def solution(self, solution_id: int) -> Solution | None:
        """None if this build has no such solution for these types."""

    def workspace_bytes(self, solution_id: int) -> int | None:
        """None if the solution fails the library's support check."""

    def supported_at(self, m: int, solution_ids: Iterable[int]) -> dict[int, int]:
        """Those that pass the support check with another token count, with their workspaces."""

    def default_at(self, m: int) -> int | None:
        """The library's default with another token count. Nothing runs."""

    def load(self, operands: Operands) -> None: ...

    def why_no_mapping(self) -> str | None:
        """None if every placement can be arranged."""

    def arrange(self, placement: Placement, solution_id: int) -> tuple[Buffer, ...]:
        """Place the operands for the launches that follow, and say where they lie."""

    def start_single_launch(self, solution_id: int) -> None:
        """Launch once. The time is rough, so it only serves to drop the hopeless."""

    def start_timing(self, solution_id: int, launches: int) -> None: ...

    def start_busy_timing(self, solution_id: int, launches: int, repeats: int) -> None:
        """Repeats a batch untimed, to load the GPU, and with no pause half as often again."""

    def finish_timing(self) -> float:
        """Microseconds a launch. A result that is not positive must be discarded."""

    def start_check(self, solution_id: int, launches: int) -> None:
        """Launch on the loaded operands, into an output full of NaN, or of C if beta is not 0."""

    def finish_check(self) -> Output: ...

    def settle(self) -> None:
        """After a refused launch: wait for the device, and raise if the refusal hid a fault."""

    def close(self) -> None: ...


class Backend(Protocol):
    """One library on the one device that this process sees."""

    library_version: str
    library_fingerprint: str
    why_no_audit: str | None
    torch_device: str  # where torch may work

    @property
    def timing_method(self) -> TimingMethod: ...

    def open(self, shape: Shape) -> Gemm: ...
