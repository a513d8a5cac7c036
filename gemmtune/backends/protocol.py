"""This module says what a worker needs from a backend, and which errors a backend may raise."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from gemmtune.gemm import Buffer, Placement, Shape, Solution, SolutionId
from gemmtune.journal.codes import TimingMethod
from gemmtune.vllm_kernels import VllmLayer

if TYPE_CHECKING:
    import torch


# Each backend has one type of solution id, and is only ever handed ids of that type.
Id = TypeVar("Id", bound=SolutionId)


class UnsupportedShapeError(Exception):
    """This library build cannot run the shape at all."""


def refuse_unsupported_mixes(shape: Shape) -> None:
    """Raises UnsupportedShapeError if the shape combines features that no backend tunes."""
    if shape.runs_in_triton:
        raise UnsupportedShapeError("it runs in vLLM's Triton kernels, which need a GPU")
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
    """An output is what a checked launch left in memory."""

    values: torch.Tensor  # [batch, m, n]
    stray_write: str | None = None  # what changed that should not have
    roundings: int = 1  # how often the solution rounds a sum to the output type


class SeriesLaunch(NamedTuple):
    """This is the next launch of a series: its call, and where its operands lie."""

    shape: Shape
    buffers: tuple[Buffer, ...]


class Series(Protocol):
    """A series launches solutions at many token counts of one shape, each on the last tokens.

    The next launch can be prepared while the one before it runs.
    """

    def expect(self, values: torch.Tensor, shape: Shape) -> None:
        """Sets the shape's right output. Launches with fewer rows must repeat its last ones."""

    def prepare(self, solution_id: Any, tokens: int) -> SeriesLaunch | None:
        """Sets up the next launch, or returns None if the solution is not supported there."""

    def start(self) -> None:
        """Starts the launch that was prepared last, into an output full of NaN."""

    def repeats_expected(self) -> bool:
        """Waits, and says whether the output and its canaries are as expected, bit for bit."""

    def output(self) -> Output:
        """Returns what the launch that was started last has written."""


class ServedGemm(Protocol):
    """This is what a `Gemm` also offers if servers can use its solutions, which need proof."""

    def series(self, placement: Placement) -> AbstractContextManager[Series]:
        """Places the loaded operands for a series, plainly or so that each ends at a page's end."""


class CompiledGemm(Protocol):
    """This is what a `Gemm` also offers if its solutions are launch settings for Triton.

    Its support check waits until the solution has been compiled.
    """

    @property
    def description(self) -> VllmLayer:
        """This tells the supervisor how vLLM treats the layer."""

    def start_compiling(self, solution_ids: Iterable[Any], sizes: Iterable[int]) -> None:
        """Has the solutions compiled for these token counts of the layer, and does not wait."""

    def why_unsupported(self, solution_id: Any) -> str | None:
        """Says why the solution fails the support check, such as by the compiler's error."""

    def timed_launches(self, launches: int) -> int:
        """Rounds a batch's launches up, so that experts run equally often on each timed routing."""

    def starting_points(self) -> list[str]:
        """Returns a few solutions from which a search can set out."""

    def neighbours(self, solution_id: Any) -> list[str]:
        """Returns the solutions whose settings are one step away."""

    def regroupings(self, solution_id: Any) -> list[str]:
        """Returns the solutions that differ only in GROUP_SIZE_M, which orders the tiles."""

    def all_worth_trying(self) -> list[str]:
        """Returns the space without the solutions that cannot win at this shape."""


class Gemm(Protocol[Id]):
    """A Gemm is one shape, set up on one device, whose solutions can be listed and launched.

    Running is split in two, `start_*` and `finish_*`, because the first half may load code and
    the second only waits for the device: they have different deadlines.
    """

    @property
    def space(self) -> Mapping[Id, tuple[Id, ...]]:
        """The space maps the id of every distinct solution to its family."""

    @property
    def suggested(self) -> list[Id]:
        """These are the solutions that the library itself ranks best. The first is its default."""

    def solution(self, solution_id: Id) -> Solution | None:
        """Describes a solution, or returns None if this build has no such one for these types."""

    def workspace_bytes(self, solution_id: Id) -> int | None:
        """Returns the workspace that a solution needs, or None if it fails the support check."""

    def supported_at(self, tokens: int, solution_ids: Iterable[Id]) -> dict[Id, int]:
        """Returns the workspace of each solution that passes the support check at that size."""

    def default_at(self, tokens: int) -> Id | None:
        """Returns the library's default at a token count, if it has one. Nothing is launched."""

    def load(self, operands: Any) -> None:
        """Sets the operands for checked launches: `Operands`, or `TritonOperands` for Triton."""

    def why_no_mapping(self) -> str | None:
        """Says why operands cannot lie next to unmapped pages, or returns None if they can."""

    def arrange(self, placement: Placement, solution_id: Id) -> tuple[Buffer, ...]:
        """Places the operands for the launches that follow, and returns where they lie."""

    def start_single_launch(self, solution_id: Id) -> None:
        """Starts one timed launch. Its time is rough, so it only serves to drop the hopeless."""

    def start_timing(self, solution_id: Id, launches: int) -> None:
        """Starts a timed batch of launches."""

    def start_busy_timing(self, solution_id: Id, launches: int, repeats: int) -> None:
        """Starts timing a batch on a busy GPU.

        The batch runs `repeats` times untimed, and then, with no pause, half as often timed.
        """

    def finish_timing(self) -> float:
        """Waits, and returns microseconds a launch. A result that is not positive is void."""

    def start_check(self, solution_id: Id, launches: int) -> None:
        """Launches on the loaded operands, into an output full of NaN, or of C if beta is not 0."""

    def finish_check(self) -> Output:
        """Waits for the checked launches, and returns what they wrote."""

    def settle(self) -> None:
        """Waits for the device after a refused launch, and raises if the refusal hid a fault."""

    def close(self) -> None:
        """Frees what was set up for this shape."""


class Backend(Protocol):
    """A backend is one source of solutions, on the one device that this process sees."""

    library_version: str
    library_fingerprint: str
    # None if it can place operands for the audit. Each `Gemm` of it is then a `ServedGemm`.
    why_no_audit: str | None
    torch_device: str  # where torch may work

    @property
    def timing_method(self) -> TimingMethod:
        """This says how batches of launches are timed."""

    def open(self, shape: Shape) -> Gemm[Any]:
        """Sets a shape up, or raises UnsupportedShapeError or OutOfMemoryError.

        The type of the ids is the backend's own. To the caller, each is a `SolutionId`.
        """
