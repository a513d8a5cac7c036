"""This part of the status says which kernels and GPUs are kept out, and what is to blame."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gemmtune.gemm import Device, kernel_id
from gemmtune.journal.codes import Cause, Stage
from gemmtune.journal.gpu_history import are_scattered
from gemmtune.journal.records import Quarantined, Rejected, Retired
from gemmtune.journal.state import State
from gemmtune.verdicts import VerdictKind

_KINDS_AGAINST_KERNELS = (VerdictKind.WRONG, VerdictKind.IMPRECISE, VerdictKind.REFUSED)


@dataclass(frozen=True)
class Conviction:
    """A run of this output has proved the kernel faulty."""

    id: str
    cause: Cause
    gpu_count: int  # on which it failed


@dataclass(frozen=True)
class Suspects:
    """Says how many kernels are kept out without proof, and what that costs."""

    count: int
    counts_by_stage: Mapping[Stage, int]
    rows_tuned_without: int
    rows_lost: int  # of those, the ones that a suspect had won
    largest_loss: float  # how much longer one of these takes now, as a share of its former time


@dataclass(frozen=True)
class ScatteredFaults:
    """These faults came in so many kernels that the machine is their likely cause."""

    count: int
    kernel_count: int
    gpu_count: int
    worst_gpu: Device
    count_on_worst_gpu: int
    are_all_faults: bool  # False if retired GPUs explain others


@dataclass(frozen=True)
class Remembered:
    """Counts the kernels that are kept out because of what other runs have found."""

    faulted_count: int
    wrong_count: int

    @property
    def count(self) -> int:
        return self.faulted_count + self.wrong_count


@dataclass(frozen=True)
class Faults:
    """Holds the evidence against kernels and GPUs, and what it adds up to."""

    quarantine: tuple[Quarantined, ...]
    convicted_count: int  # of all entries, remembered ones included
    convictions: tuple[Conviction, ...]  # by this output's own runs
    suspects: Suspects | None
    remembered: Remembered
    scattered: ScatteredFaults | None
    retired: tuple[Retired, ...]
    rejections: tuple[Rejected, ...]  # all of them
    # Those that neither a conviction nor an unsafe shape stands for. No kind has an empty tuple.
    only_rejected: Mapping[VerdictKind, tuple[Rejected, ...]]

    @classmethod
    def of(cls, state: State) -> "Faults":
        entries = tuple(state.quarantine.values())
        own = [entry for entry in entries if not entry.remembered]
        return cls(
            quarantine=entries,
            convicted_count=sum(1 for entry in entries if entry.is_convicted),
            convictions=tuple(_conviction(entry) for entry in own if entry.is_convicted),
            suspects=_suspects(state, [entry for entry in own if not entry.is_convicted]),
            remembered=_remembered([entry for entry in entries if entry.remembered]),
            scattered=_scattered_faults(state),
            retired=tuple(state.retired),
            rejections=tuple(state.rejections()),
            only_rejected=_only_rejected(state),
        )


def _conviction(entry: Quarantined) -> Conviction:
    gpus = {tally.device for tally in entry.retrial if tally.faults}
    gpus.add(entry.device)
    return Conviction(entry.id, entry.cause, len(gpus))


def _remembered(entries: Sequence[Quarantined]) -> Remembered:
    wrong_count = sum(1 for entry in entries if entry.cause is Cause.WRONG)
    return Remembered(faulted_count=len(entries) - wrong_count, wrong_count=wrong_count)


def _suspects(state: State, entries: Sequence[Quarantined]) -> Suspects | None:
    if not entries:
        return None
    ids = {entry.id for entry in entries}
    rows = [row for row in state.row_results() if not ids.isdisjoint(row.search.skipped)]
    losses = []
    for row in rows:
        former = state.displaced.get(row.shape)
        if former and kernel_id(former.solution.kernel) in ids:
            losses.append(max(0.0, row.time_us / former.time_us - 1))
    return Suspects(
        count=len(entries),
        counts_by_stage=Counter(entry.stage for entry in entries),
        rows_tuned_without=len(rows),
        rows_lost=len(losses),
        largest_loss=max(losses, default=0.0),
    )


def _scattered_faults(state: State) -> ScatteredFaults | None:
    faults = state.gpus.on_working_gpus()
    if not are_scattered(faults, len(state.gpus.launches)):
        return None
    counts_by_gpu = Counter(fault.device for fault in faults)
    worst_gpu, count_on_worst_gpu = counts_by_gpu.most_common(1)[0]
    return ScatteredFaults(
        count=len(faults),
        kernel_count=len({fault.kernel for fault in faults}),
        gpu_count=len(counts_by_gpu),
        worst_gpu=worst_gpu,
        count_on_worst_gpu=count_on_worst_gpu,
        are_all_faults=len(faults) == len(state.gpus.faults),
    )


def _only_rejected(state: State) -> dict[VerdictKind, tuple[Rejected, ...]]:
    convicted_everywhere = {
        entry.id
        for entry in state.quarantine.values()
        if entry.is_convicted and not entry.spares_smaller_shapes
    }
    others = [each for each in state.rejections() if each.id not in convicted_everywhere]
    by_kind = {}
    for kind in _KINDS_AGAINST_KERNELS:
        if of_kind := tuple(each for each in others if each.kind is kind):
            by_kind[kind] = of_kind
    return by_kind
