"""What the formats that hand results to a server have in common."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.gemm import Identity, Shape
from gemmtune.journal.state import State

MIN_IMPROVEMENT_PCT = 3.0
_BLOCK_LINES = 1024


class NotApplicableError(InputError):
    """The journal cannot give this format at all. The message is the reason."""


@dataclass(frozen=True)
class ExportOptions:
    """What an export depends on, besides the journal."""

    output: Path  # the run's tuned CSV
    min_improvement_pct: float = MIN_IMPROVEMENT_PCT


@dataclass(frozen=True)
class UnsafeRows:
    """Rows of the tuned CSV that name a quarantined kernel. They stay there, but in no export."""

    file: Path
    descriptions: Sequence[str]


@dataclass(frozen=True)
class CopyStep:
    """For a consumer too old for its format's variables, which reads one file of its own."""

    target: Path
    proof: str  # in place of the format's


@dataclass(frozen=True)
class Export:
    lines: Callable[[], Iterable[str]]  # made as they are written: a model has some 60 MB
    held: Collection[Shape]  # and served to the format's audience
    left_out: Mapping[Shape, str]  # tuned shapes, with the reason
    own_keys: Callable[[], Iterable[Hashable]]  # all that this journal could write, now or earlier
    notes: Sequence[str] = ()
    others_kernels: Collection[str] = ()  # by name, in rows that are not from this journal
    others_indices: Collection[int] = ()  # hipBLASLt's, in those rows
    unserved: Mapping[Shape, str] = field(default_factory=dict)  # in the text, but never looked up
    unsafe_rows: UnsafeRows | None = None
    copy_step: CopyStep | None = None
    covered_sizes: int = 0  # that it serves besides its shapes, summed over layers

    def blocks(self) -> Iterator[bytes]:
        lines = iter(self.lines())
        while block := list(islice(lines, _BLOCK_LINES)):
            yield "\n".join([*block, ""]).encode()


@dataclass(frozen=True)
class Format:
    name: str
    audience: str
    file_name: str
    render: Callable[[State, ExportOptions], Export]
    keys_in: Callable[[list[str]], set[Hashable] | None]  # None if the lines are something else
    variables: Callable[[Path], dict[str, str]]
    proof: str  # how to see that it took effect
    is_per_device: bool = False


def identity_of(state: State, only_hipblaslt: bool = True) -> Identity:
    if (identity := state.identity) is None:
        raise NotApplicableError("nothing has been tuned yet")
    if only_hipblaslt and identity.backend != "hipblaslt":
        text = f"it names hipBLASLt's solutions, and this run tuned {identity.backend}"
        raise NotApplicableError(text)
    return identity
