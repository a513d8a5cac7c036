"""What a supervisor and a worker say to each other, besides the outcomes themselves."""

from dataclasses import dataclass, field
from pathlib import Path

from gemmtune.gemm import Device, Identity, LaunchSetup, Shape, Solution
from gemmtune.journal.records import (
    Cause,
    Covered,
    DefaultChecked,
    Effort,
    Failed,
    Launched,
    LaunchFinished,
    Launching,
    Phase,
    Rejected,
    Screened,
    TimingMethod,
    Tuned,
)
from gemmtune.search.explore import Hints
from gemmtune.search.lower_bounds import LowerBounds
from gemmtune.sizes import Runs, Sizes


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
    """Sent whenever it changes, even in the middle of a job."""

    kernels: dict[str, int] = field(default_factory=dict)  # by id: the flops from which it holds
    known_wrong: frozenset[str] = frozenset()  # ids of kernels that are rejected at some shape


@dataclass(frozen=True)
class Quit:
    """The GPU is retired, so its worker drops its job and exits."""


@dataclass(frozen=True)
class Proceed:
    """Answers `Launching` or `LaunchFinished`, once that is on the disk."""


@dataclass(frozen=True)
class RowToVerify:
    """What a row of somebody's tuned file says."""

    index: int
    kernel: str  # empty if the row names none
    repair: bool = False  # if it does not hold, find the kernel by name or else tune afresh
    is_exact: bool = False  # its file goes to torch or the library, which pad no M
    further_sizes: Runs = ()  # at which that file names the same solution
    shadowed_sizes: Runs = ()  # that aiter would pad to the row, but for the file's other rows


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
    is_earlier_intact: bool = False  # and the only reason is that kernels were released
    row_to_verify: RowToVerify | None = None
    torch_on_host: bool = False
    announce_launches: bool = False  # a kernel of this shape may take the machine down
    may_load_gpu: bool = True  # to time it busy, which takes thousands of launches
    times_padded_sizes: bool = True  # needless where coverage follows
    sizes: Sizes = field(default_factory=Sizes)  # if any: cover these, up to the shape's own
    row_leaders: dict[int, tuple[int, ...]] = field(default_factory=dict)  # of rows near them, by M
    kernels_to_try_first: tuple[str, ...] = ()  # that served them in another library build
    others_picks: tuple[int, ...] = ()  # of shapes that share its key, to be audited here too
    checks_default: bool = False  # and does nothing else


@dataclass(frozen=True)
class Control:
    """Run a GEMM that is known to have passed. With no solution, find one that does."""

    shape: Shape
    solution: Solution | None = None
    is_long: bool = False  # it does all that a retrial does


@dataclass(frozen=True)
class Retrial:
    """Run a suspect by itself, in the recorded placement and the audit's, with pauses."""

    shape: Shape
    solution: Solution
    setup: LaunchSetup | None
    launches: int
    spoils: bool = False  # the charge is that other kernels go wrong after it


@dataclass(frozen=True)
class Replay:
    """Run the solutions that finished just before a fault, each followed by a pause."""

    shape: Shape
    indices: tuple[int, ...]  # the latest first
    setup: LaunchSetup | None
    pause_s: float
    suspect: str | None = None  # the id of the kernel that was in flight


@dataclass(frozen=True)
class Recheck:
    """Check a wrong solution in a fresh worker. If it is right, find what had spoiled it."""

    shape: Shape
    solution: Solution
    setup: LaunchSetup | None
    launched_before: tuple[int, ...]


Job = Tune | Control | Retrial | Replay | Recheck
Order = Open | Quarantine | Proceed | Quit | Job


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
class LowerBoundsFound:
    """Tells the shape's neighbours what they can pass over."""

    shape: Shape
    bounds: LowerBounds


@dataclass(frozen=True)
class Survived:
    """Ends any job but the tuning of a shape."""

    launches: int = 0
    solution: Solution | None = None  # that a control ran, or that a recheck found right


@dataclass(frozen=True)
class Postponed:
    """Ends a job for which there is no memory now."""

    reason: str


@dataclass(frozen=True)
class ExitReport:
    """The worker is about to exit. Without a cause, the supervisor reads it from the text."""

    text: str
    cause: Cause | None = None
    launched_before: tuple[int, ...] = ()  # any of which may have spoiled a wrong output


class WorkerExitError(Exception):
    """The process has seen something after which it must not be trusted."""

    def __init__(self, exit_report: ExitReport) -> None:
        super().__init__(exit_report.text)
        self.exit_report = exit_report


_Recorded = (
    Screened
    | Launching
    | LaunchFinished
    | Launched
    | Rejected
    | Tuned
    | Covered
    | DefaultChecked
    | Failed
)
Report = Devices | Ready | Probed | LowerBoundsFound | Survived | Postponed | ExitReport | _Recorded


@dataclass(frozen=True)
class Death:
    cause: Cause
    message: str = ""
    signal: str | None = None
    phase: Phase = Phase.IDLE
    solution: Solution | None = None  # in flight
    setup: LaunchSetup | None = None
    launches: int = 0  # begun in its job
    predecessors: dict[int, str] = field(default_factory=dict)  # as in `Position`
    since_launch_s: float = 0.0
    launched_before: tuple[int, ...] = ()  # as in `ExitReport`
    together: bool = False  # with other workers, and perhaps because of them
    unreaped: bool = False

    def was_in(self, solution: Solution) -> bool:
        return self.solution is not None and self.solution.kernel == solution.kernel

    def __str__(self) -> str:
        return f"{self.cause}: {self.message}" if self.message else str(self.cause)
