"""What a supervisor and a worker say to each other, besides the outcomes themselves."""

from dataclasses import dataclass, field
from pathlib import Path

from gemmtune.gemm import Device, Identity, LaunchSetup, Shape, Solution
from gemmtune.journal.records import (
    Cause,
    Effort,
    Failed,
    Launching,
    Phase,
    Rejected,
    Screened,
    TimingMethod,
    Tuned,
)
from gemmtune.search.explore import Hints
from gemmtune.search.survey import Survey


@dataclass(frozen=True)
class Settings:
    backend: str = "auto"
    library: Path | None = None
    timeout_s: float | None = None
    core_dumps: bool = False


@dataclass(frozen=True)
class Open:
    backend: str
    device: Device
    threads: int


@dataclass(frozen=True)
class Quarantine:
    """Kernel ids. Sent whenever they change, even in the middle of a job."""

    kernels: frozenset[str] = frozenset()
    known_wrong: frozenset[str] = frozenset()  # already wrong in a fresh worker, at some shape


@dataclass(frozen=True)
class Proceed:
    """Answers `Launching`, once that is on the disk."""


@dataclass(frozen=True)
class RowToVerify:
    """What a row of somebody's tuned file says."""

    index: int
    kernel: str  # empty if the row names none
    repair: bool = False  # if it does not hold, find the kernel by name or else tune afresh


@dataclass(frozen=True)
class Tune:
    shape: Shape
    effort: Effort = Effort.FULL
    audit: bool = True
    time_aiter: bool = True
    hints: Hints = field(default_factory=Hints)
    screened: dict[Device, dict[int, float]] = field(default_factory=dict)
    rejected: dict[int, str] = field(default_factory=dict)
    earlier: Tuned | None = None  # a result whose winner must be chosen again
    row_to_verify: RowToVerify | None = None
    torch_on_host: bool = False
    announce_launches: bool = False  # a kernel of this shape may take the machine down


@dataclass(frozen=True)
class Control:
    """Run, once, a GEMM that is known to have passed."""

    shape: Shape
    solution: Solution


@dataclass(frozen=True)
class Trial:
    """Run a suspect again. If it is right, look among its predecessors for what spoiled it."""

    shape: Shape
    solution: Solution
    flaw: str | None = None  # what was wrong with its output, if that is the charge
    predecessors: tuple[int, ...] = ()
    setup: LaunchSetup | None = None
    is_rerun: bool = False  # of a quarantined kernel, after which the worker exits in any case


Job = Tune | Control | Trial
Order = Open | Quarantine | Proceed | Job


@dataclass(frozen=True)
class Devices:
    backend: str
    devices: tuple[Device, ...]


@dataclass(frozen=True)
class Ready:
    identity: Identity


@dataclass(frozen=True)
class Probed:
    """What the doctor's child found on one GPU."""

    library: str
    library_version: str
    library_fingerprint: str
    torch_version: str
    torch_library: str | None  # the copy that importing torch loaded
    hip_runtimes: tuple[str, ...]
    solutions: int
    timing_method: TimingMethod
    flaw: str | None
    why_no_mapping: str | None


@dataclass(frozen=True)
class Passed:
    """This GEMM has just passed its check, and can serve as a control."""

    shape: Shape
    solution: Solution


@dataclass(frozen=True)
class Surveyed:
    """Tells the shape's neighbours what they can pass over. It is not worth journalling."""

    shape: Shape
    survey: Survey


@dataclass(frozen=True)
class Tried:
    """Ends a control or a trial that the worker survived."""

    flaw: str | None = None


@dataclass(frozen=True)
class Postponed:
    """Ends a job for which there is no memory now."""

    reason: str


@dataclass(frozen=True)
class ExitReport:
    """The worker is about to exit. Without a cause, the supervisor reads it from the text."""

    text: str
    cause: Cause | None = None
    predecessors: tuple[int, ...] = ()


class WorkerExitError(Exception):
    """The process has seen something after which it must not be trusted."""

    def __init__(self, exit_report: ExitReport) -> None:
        super().__init__(exit_report.text)
        self.exit_report = exit_report


_Recorded = Screened | Launching | Rejected | Tuned | Failed
Report = Devices | Ready | Probed | Passed | Surveyed | Tried | Postponed | ExitReport | _Recorded


@dataclass(frozen=True)
class Death:
    cause: Cause
    message: str = ""
    signal: str | None = None
    phase: Phase = Phase.IDLE
    solution: Solution | None = None  # in flight
    progressed: bool = False  # some launch of the same job had finished
    predecessors: tuple[int, ...] = ()
    together: bool = False  # with other workers, and perhaps because of them
    unreaped: bool = False
    setup: LaunchSetup | None = None

    def __str__(self) -> str:
        return f"{self.cause}: {self.message}" if self.message else str(self.cause)
