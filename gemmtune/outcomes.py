"""What a run finds out. Each of these is a journal record, so a field may be added only with a
default, and never renamed."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum

from gemmtune.gemm import Device, Scene, Shape, Solution, kernel_id

# What PyTorch gives the library, from 2.6 and before. It skips a GEMM that needs as much or more.
LEAN_WORKSPACE_LIMITS_BYTES = (76 << 20, 32 << 20)


class Recurrence(Enum):
    REPRODUCED = "reproduced"
    INTERMITTENT = "intermittent"


class Effort(IntEnum):
    QUICK = 0  # the library's suggestions and the neighbours' winners
    FULL = 1
    EXHAUSTIVE = 2


@dataclass(frozen=True)
class Started:
    """A run began, and was asked for these shapes."""

    time: str
    shapes: tuple[Shape, ...]
    skipped: int = 0  # further shapes that already had someone else's row
    boot_id: str = ""
    calls: tuple[int, ...] = ()  # for each shape, where the input counts them; else 0


@dataclass(frozen=True)
class Stopped:
    """The run ended in order, finished or not."""


@dataclass(frozen=True)
class Taken:
    """A worker has the shape in hand."""

    shape: Shape


@dataclass(frozen=True)
class Launching:
    """Written before the launch, when a kernel is suspected of taking the machine down."""

    shape: Shape
    device: Device
    solution: Solution
    scene: Scene


@dataclass(frozen=True)
class Screened:
    """First looks at solutions of an unfinished shape, by index."""

    shape: Shape
    device: Device
    times_us: dict[int, float]


@dataclass(frozen=True)
class Pick:
    """A solution that passed every check, with its confirmed time."""

    solution: Solution
    time_us: float
    workspace_bytes: int


@dataclass(frozen=True)
class TorchBuild:
    """The torch that ran on the GPU with the library being tuned."""

    version: str
    validators: dict[str, str]  # TunableOp drops a file unless it repeats exactly these
    hip: str | None = None  # the version that it was built with


@dataclass(frozen=True)
class Rivalry:
    """The winner and aiter's own choice, timed turn about."""

    our_time_us: float
    aiter_time_us: float
    tables: str  # a fingerprint of what aiter chose from


@dataclass(frozen=True)
class Tuned:
    shape: Shape
    device: Device
    solution: Solution
    time_us: float
    default: Solution | None = None
    default_time_us: float | None = None
    default_flaw: str | None = None  # why the library's own pick is unsafe
    leaders: tuple[int, ...] = ()  # the fastest solutions' indices, best first
    avoided: tuple[str, ...] = ()  # ids of kernels passed over because they were banned
    solutions: int = 0
    solutions_timed: int = 0
    timing_method: str = ""
    duration_s: float = 0.0
    effort: Effort = Effort.FULL
    workspace_bytes: int = 0
    lean: tuple[Pick, ...] = ()  # the best for consumers that give less workspace than this needs
    audit_wanted: bool = False
    audit_left_out: str | None = None  # which checks, and why
    audit_s: float = 0.0
    slower_at: dict[int, float] = field(default_factory=dict)  # routed M: its time / the default's
    default_workspace_bytes: int | None = None
    torch: TorchBuild | None = None
    rivalry: Rivalry | None = None
    why_no_rivalry: str | None = None  # although aiter is installed

    @property
    def speedup(self) -> float | None:
        return self.default_time_us / self.time_us if self.default_time_us else None


@dataclass(frozen=True)
class Failed:
    shape: Shape
    reason: str


@dataclass(frozen=True)
class Rejected:
    """The solution must not be used for this shape."""

    shape: Shape
    device: Device
    solution: Solution
    reason: str


@dataclass(frozen=True)
class Quarantined:
    """No solution of this kernel may run again, for any shape. A later record replaces it."""

    shape: Shape
    device: Device
    solution: Solution
    reason: str
    phase: str
    signal: str | None
    message: str  # the runtime's own words
    time: str
    scene: Scene | None = None
    recurrence: Recurrence | None = None  # None until it has had its second run
    remembered: bool = False  # from another output or another machine

    @property
    def id(self) -> str:
        return kernel_id(self.solution.kernel)


@dataclass(frozen=True)
class Released:
    id: str
    reason: str


@dataclass(frozen=True)
class Retired:
    """The device is used no more in this run, and its rejections are void."""

    device: Device
    reason: str


Record = (
    Started
    | Stopped
    | Taken
    | Launching
    | Screened
    | Tuned
    | Failed
    | Rejected
    | Quarantined
    | Released
    | Retired
)
