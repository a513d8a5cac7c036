"""All that the policy knows, the events that it is told, and the actions that it answers with."""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from gemmtune.gemm import Device, Shape, Solution
from gemmtune.ipc.messages import Death, Job, Postponed, Recheck, Replay, Survived, Tune
from gemmtune.journal.records import Failed, Quarantined, Record, Retired, Stage, Tuned
from gemmtune.journal.state import State


@dataclass(frozen=True)
class Gpu:
    """One GPU's record in this run. Its launches and unexplained faults are in the journal."""

    device: Device
    is_present: bool = True
    is_retired: bool = False
    job: Job | None = None
    is_alone: bool = False  # its job has the machine to itself
    has_passed: bool = False  # a whole shape or a control, timed batches included
    has_long_control: bool = False
    faulted_at: Shape | None = None  # and it has passed no control since
    failed_controls: int = 0  # in a row, as are the next three
    failed_proven_control: bool = False
    failed_long_controls: int = 0
    failed_starts: int = 0
    shapes_refused: int = 0  # for want of memory
    refused_bytes: float = math.inf  # the smallest of those
    cannot_investigate: frozenset[Shape] = frozenset()
    killed_at: Shape | None = None  # its last worker was killed from outside

    @property
    def is_active(self) -> bool:
        return self.is_present and not self.is_retired


class Count(Enum):
    """What is counted towards a bound."""

    RETRIES = auto()
    NODES_LOST = auto()
    FAULTS = auto()
    FAULTS_IN_A_ROW = auto()


@dataclass(frozen=True)
class Resumed:
    """The run begins, perhaps on the journal of an earlier one."""

    time: str


@dataclass(frozen=True)
class Changed:
    """Something has happened, from which more may follow. Sent until nothing does."""


@dataclass(frozen=True)
class Idle:
    device: Device


@dataclass(frozen=True)
class JobEnded:
    device: Device
    report: Tuned | Failed | Survived | Postponed


@dataclass(frozen=True)
class Died:
    device: Device
    death: Death
    was_ready: bool
    time: str


@dataclass(frozen=True)
class Lost:
    """Its node has gone, and with it all evidence, for or against."""

    device: Device
    reason: str


PolicyEvent = Resumed | Changed | Idle | JobEnded | Died | Lost


@dataclass(frozen=True)
class Assign:
    device: Device
    job: Job
    is_alone: bool = False


@dataclass(frozen=True)
class Wait:
    """The GPU must not tune either, since a suspect is to run alone."""


@dataclass(frozen=True)
class Queue:
    job: Replay | Recheck
    device: Device | None = None  # only its fresh worker will do


@dataclass(frozen=True)
class Unqueue:
    job: Job


@dataclass(frozen=True)
class Add:
    count: Count
    subject: Hashable  # a shape or a job's `key`
    amount: int = 1


@dataclass(frozen=True)
class Proven:
    """It has passed, so it can serve as a control."""

    shape: Shape
    solution: Solution


@dataclass(frozen=True)
class RestartWorker:
    device: Device
    delay_s: float


@dataclass(frozen=True)
class MoveShape:
    """The GPU's shape goes back, for any GPU to take."""

    device: Device
    first: bool = True


@dataclass(frozen=True)
class KeepTorchOnHost:
    shape: Shape


@dataclass(frozen=True)
class Say:
    text: str


@dataclass(frozen=True)
class Stop:
    text: str


# A journal record is to be appended, and a `Gpu` replaces that GPU's record.
_Internal = Gpu | Queue | Unqueue | Add | Proven
Action = (
    Record | _Internal | Assign | Wait | RestartWorker | MoveShape | KeepTorchOnHost | Say | Stop
)


@dataclass
class FaultHistory:
    state: State
    gpus: dict[Device, Gpu] = field(default_factory=dict)
    queued: dict[Replay | Recheck, Device | None] = field(default_factory=dict)
    controls: dict[str, Proven] = field(default_factory=dict)  # each kernel's cheapest
    counts: Counter[tuple[Count, Hashable]] = field(default_factory=Counter)
    # Those with a job other than tuning, so that an idle GPU need not look through hundreds.
    investigating: dict[Device, Gpu] = field(default_factory=dict)

    def apply(self, action: Action) -> None:
        """Its own part of an action. The journal's part reaches it through `state`."""
        match action:
            case Gpu():
                self._put(action)
            case Assign(device, job, is_alone):
                self._put(replace(self.gpus[device], job=job, is_alone=is_alone, killed_at=None))
            case Retired(device):
                self._put(replace(self.gpus[device], is_retired=True, job=None))
            case Queue(job, device):
                self.queued[job] = device
            case Unqueue(job) if isinstance(job, Replay | Recheck):
                self.queued.pop(job, None)
            case Add(count, subject, amount):
                self.counts[count, subject] += amount
            case Proven(shape, solution):
                known = self.controls.get(solution.kernel)
                if known is None or shape.flops < known.shape.flops:
                    self.controls[solution.kernel] = action

    def _put(self, gpu: Gpu) -> None:
        self.gpus[gpu.device] = gpu
        if gpu.is_active and gpu.job and not isinstance(gpu.job, Tune):
            self.investigating[gpu.device] = gpu
        else:
            self.investigating.pop(gpu.device, None)

    def active(self) -> list[Gpu]:
        return [gpu for gpu in self.gpus.values() if gpu.is_active]

    def others(self, gpu: Gpu) -> list[Gpu]:
        return [other for other in self.active() if other.device != gpu.device]

    def awaiting_retrial(self) -> list[Quarantined]:
        return [self.state.quarantine[kernel] for kernel in self.state.awaiting_retrial]

    def should_leave(self, device: Device, shape: Shape) -> bool:
        """The GPU had no memory for a shape of this size, and another may have."""
        gpu = self.gpus[device]
        return shape.size_bytes >= gpu.refused_bytes and self.another_may_fit(gpu, shape)

    def another_may_fit(self, gpu: Gpu, shape: Shape) -> bool:
        return any(shape.size_bytes < other.refused_bytes for other in self.others(gpu))

    def unconvicted_faults(self) -> Counter[Device]:
        """Those that are unexplained, and those that may turn out to be."""
        entries = (each for each in self.state.quarantine.values() if not each.remembered)
        open_stages = (Stage.AWAITING_RETRIAL, Stage.PASSED, Stage.UNDECIDED)
        return Counter(each.device for each in self.state.gpus.on_working_gpus()) + Counter(
            each.device
            for each in entries
            if each.stage in open_stages and not (each.gpu_retired or each.in_incident)
        )
