"""What a run finds out. A change here, other than a new field with a default, needs a migration."""

import re
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import NamedTuple

from gemmtune.gemm import Device, Identity, LaunchSetup, Shape, Solution, kernel_id
from gemmtune.sizes import Runs

# What PyTorch gives the library, from 2.6 and before. It skips a GEMM that needs as much or more.
TORCH_WORKSPACE_LIMITS_BYTES = (76 << 20, 32 << 20)


class Code(Enum):
    """The journal holds the value, so the words that users read are free to change."""

    _text: str

    def __new__(cls, value: str, text: str = "") -> "Code":
        member = object.__new__(cls)
        member._value_, member._text = value, text or value.replace("_", " ")
        return member

    def __str__(self) -> str:
        return self._text


class Cause(Code):
    """Why a worker ended."""

    UNUSABLE = "unusable", "the device or library is unusable"
    OUTSIDE = "outside", "killed or stopped from outside"
    OUT_OF_MEMORY = "out_of_memory"
    OUR_ERROR = "our_error", "an error in gemmtune"
    RESET = "reset", "GPU hang or reset"
    ECC = "ecc", "ECC error"
    MEMORY_FAULT = "memory_fault"
    ILLEGAL_INSTRUCTION = "illegal_instruction"
    EXCEPTION = "exception", "GPU exception"
    SEGFAULT = "segfault", "host segfault"
    STRAY_WRITE = "stray_write"
    SPOILS = "spoils", "spoils later launches"
    DEADLINE = "deadline", "missed deadline"
    EXIT = "exit", "unexplained exit"
    WRONG = "wrong", "wrong output"
    MACHINE_DOWN = "machine_down", "the machine went down"


class Phase(Code):
    IDLE = "idle"
    LOAD = "load"
    REFERENCE = "reference"
    LAUNCH = "launch"
    AUDIT = "audit"


class TimingMethod(Code):
    GRAPHS = "graphs"
    PLAIN_BATCHES = "plain_batches"
    HOST_CLOCK = "host_clock", "the host's clock"


class Stage(Code):
    """How far the case against a quarantined kernel has come. Until convicted it is a suspect."""

    AWAITING_RETRIAL = "awaiting_retrial", "it has not had its retrial"
    PASSED = "passed", "it passed its retrial"
    UNEXPLAINED = "unexplained", "it passed its retrial, but nothing else explains its fault"
    UNDECIDED = "undecided", "its retrial reached a bound with no answer"
    RERUN_ONCE = "rerun_once", "it passed one short rerun, in an earlier release"
    CONVICTED = "convicted"


class Retirement(Code):
    """Why a GPU is used no more."""

    FAULTS = "faults"  # far more than the other GPUs
    CONTROLS = "controls"
    DEVICE = "device"  # an ECC error, or the driver has lost it
    MEMORY = "memory"
    STARTS = "starts"

    @property
    def doubts_results(self) -> bool:
        return self not in (Retirement.MEMORY, Retirement.STARTS)


class Effort(IntEnum):
    QUICK = 0  # the library's suggestions and the neighbours' winners
    FULL = 1
    EXHAUSTIVE = 2


@dataclass(frozen=True)
class Layer:
    """One GEMM of a model, whatever the token count."""

    shape: Shape  # with m=1
    name: str
    calls: int  # in one step
    up_to: int = 0  # the token count to which it is covered, unless --up-to says otherwise


@dataclass(frozen=True)
class Model:
    name: str
    layers: tuple[Layer, ...]
    reach: float | None = None  # the share of its dense work that those layers do
    routed_share: float | None = None  # that routed experts do, of dense and routed work together


@dataclass(frozen=True)
class Span:
    """Token counts of one layer that one job covers."""

    shape: Shape  # at the largest
    sizes: Runs


@dataclass(frozen=True)
class Started:
    """A run began, and was asked for these shapes."""

    time: str
    shapes: tuple[Shape, ...]
    skipped: int = 0  # further shapes that already had someone else's row
    boot_id: str = ""
    calls: tuple[int, ...] = ()  # for each shape, where the input counts them; else 0
    models: tuple[Model, ...] = ()
    spans: tuple[Span, ...] = ()
    is_verification: bool = False
    deadline_s: float | None = None  # of its budget, since the epoch
    min_improvement_pct: float | None = None  # that its exports were made with


@dataclass(frozen=True)
class Stopped:
    """The run ended in order, finished or not."""


@dataclass(frozen=True)
class Taken:
    """A worker has the shape in hand."""

    shape: Shape
    device: Device | None = None
    time_s: float = 0.0  # since the epoch


@dataclass(frozen=True)
class SpanFinished:
    """Its worker has it in hand no more."""

    shape: Shape


@dataclass(frozen=True)
class Launching:
    """Written before the launch, when a kernel is suspected of taking the machine down."""

    shape: Shape
    device: Device
    solution: Solution
    setup: LaunchSetup


@dataclass(frozen=True)
class LaunchFinished:
    """The announced launch is over, so it is not what takes the machine down from here on."""


@dataclass(frozen=True)
class Launched:
    """So many more launches ran on the GPU. Its faults are weighed against their number."""

    device: Device
    count: int


@dataclass(frozen=True)
class SavedLowerBounds:
    """A shape's times, which rule solutions out for its neighbours."""

    shape: Shape
    indices: bytes  # int64, compressed with zlib
    times_us: bytes  # float32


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
    workspace_bytes: int = 0


@dataclass(frozen=True)
class TorchBuild:
    """The torch that ran on the GPU with the library being tuned."""

    version: str
    validators: dict[str, str]  # TunableOp drops a file unless it repeats exactly these
    hip: str | None = None  # the version that it was built with
    workspace_bytes: int | None = None  # what it gives the library, where that is known

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:2]))


@dataclass(frozen=True)
class AiterTiming:
    """The winner and aiter's own choice, timed turn about."""

    our_time_us: float
    aiter_time_us: float
    tables: str  # a fingerprint of what aiter chose from


@dataclass(frozen=True)
class Default:
    """The library's own pick. It is timed only once it has passed its check and its audit."""

    solution: Solution
    time_us: float | None = None
    workspace_bytes: int | None = None
    flaw: str | None = None


@dataclass(frozen=True)
class SearchSummary:
    effort: Effort = Effort.FULL
    leaders: tuple[int, ...] = ()  # the fastest solutions' indices, best first
    quarantined: tuple[str, ...] = ()  # ids of the kernels that it had to skip
    solutions: int = 0
    solutions_timed: int = 0
    timing_method: TimingMethod | None = None
    duration_s: float = 0.0
    on_busy_gpu: bool = False  # the finalists were timed so


@dataclass(frozen=True)
class AuditSummary:
    wanted: bool = False
    left_out: str | None = None  # which checks, and why
    duration_s: float = 0.0
    slower_at: dict[int, float] = field(default_factory=dict)  # routed M: its time / the default's


@dataclass(frozen=True)
class Tuned:
    shape: Shape
    device: Device
    winner: Pick
    default: Default | None = None
    small_workspace: tuple[Pick, ...] = ()  # the best for consumers that give the winner too little
    search: SearchSummary = field(default_factory=SearchSummary)
    audit: AuditSummary = field(default_factory=AuditSummary)
    torch: TorchBuild | None = None
    aiter: AiterTiming | None = None
    why_aiter_untimed: str | None = None  # although it is installed
    exact_size: Pick | None = None  # faster, but unsupported at a size that aiter pads to this one
    also_safe: tuple[Pick, ...] = ()  # the picks of other shapes that share its key in an export

    @property
    def picks(self) -> tuple[Pick, ...]:
        return self.winner, *self.small_workspace, *filter(None, [self.exact_size])

    @property
    def solution(self) -> Solution:
        return self.winner.solution

    @property
    def time_us(self) -> float:
        return self.winner.time_us

    @property
    def default_time_us(self) -> float | None:
        return self.default.time_us if self.default else None

    @property
    def speedup(self) -> float | None:
        return self.default_time_us / self.time_us if self.default_time_us else None


class Timing(NamedTuple):
    m: int
    time_us: float
    default_us: float | None = None  # None if that is unsafe, or the time is a nearby size's


@dataclass(frozen=True)
class Covered:
    """A range: the sizes in a part of a span that one solution serves. It may have gaps."""

    shape: Shape  # the span's
    device: Device
    solution: Solution
    sizes: Runs
    timings: tuple[Timing, ...]  # ascending; one for each of aiter's padding steps, at least
    workspace_bytes: int = 0  # the most that it needs
    is_audited: bool = True
    unsafe_default: Solution | None = None  # the library's pick at these sizes, if it was out


@dataclass(frozen=True)
class DefaultChecked:
    """The library's default at these sizes of the shape's layer has had its check and audit."""

    shape: Shape
    solution: Solution
    sizes: Runs
    passed: bool
    audit_left_out: str | None = None


@dataclass(frozen=True)
class Outdated:
    """These are to be tuned and covered afresh. What they have serves until then."""

    shapes: tuple[Shape, ...]
    layers: tuple[Shape, ...]


@dataclass(frozen=True)
class Failed:
    shape: Shape
    reason: str
    quarantined: str | None = None  # the id of a verified row's kernel, if that is the reason
    skipped: tuple[str, ...] = ()  # ids of quarantined kernels, whose release voids the failure


@dataclass(frozen=True)
class Rejected:
    """The solution must not be used for this shape."""

    shape: Shape
    device: Device
    solution: Solution
    reason: str

    @property
    def id(self) -> str:
        return kernel_id(self.solution.kernel)


@dataclass(frozen=True)
class Tally:
    """Faults in so many launches on one GPU."""

    device: Device
    faults: int = 0
    launches: int = 0


@dataclass(frozen=True)
class Quarantined:
    """No solution of this kernel may run again. A later record replaces it."""

    shape: Shape
    device: Device
    solution: Solution
    cause: Cause
    phase: Phase
    signal: str | None
    message: str  # the runtime's own words
    time: str
    setup: LaunchSetup | None = None
    stage: Stage = Stage.AWAITING_RETRIAL
    remembered: bool = False  # from another output or another machine
    retrial: tuple[Tally, ...] = ()
    controls: tuple[Tally, ...] = ()  # other kernels on the same GPUs, when it was convicted
    predecessors: dict[int, str] = field(default_factory=dict)  # kernel ids by index, latest first
    in_incident: bool = False  # other workers died with this one
    gpu_retired: Retirement | None = None

    @property
    def id(self) -> str:
        return kernel_id(self.solution.kernel)

    @property
    def is_convicted(self) -> bool:
        return self.stage is Stage.CONVICTED

    @property
    def from_flops(self) -> int:
        """A kernel that is too slow at one size may be the best at a smaller one."""
        return self.shape.flops if self.cause is Cause.DEADLINE and not self.remembered else 0


@dataclass(frozen=True)
class Released:
    id: str
    reason: str


@dataclass(frozen=True)
class RejectionsReleased:
    """Those of this kernel, or else all, are void."""

    kernel: str | None = None  # its id


@dataclass(frozen=True)
class Retired:
    """The device is used no more in this run. If it is doubted, its rejections are void."""

    device: Device
    reason: str
    cause: Retirement = Retirement.DEVICE


@dataclass(frozen=True)
class Header:
    """The lines that follow are in this format, and hold for this GPU model and library build."""

    format_version: int
    identity: Identity


Bookkeeping = (
    Taken | SpanFinished | Launching | LaunchFinished | Launched | Screened | SavedLowerBounds
)
_Blame = Rejected | RejectionsReleased | Quarantined | Released | Retired
_Result = Tuned | Covered | DefaultChecked | Failed
Record = Header | Started | Stopped | Outdated | _Result | Bookkeeping | _Blame
# The names in the file. They stay when a class is renamed.
KINDS: dict[str, type[Record]] = {
    "header": Header,
    "started": Started,
    "stopped": Stopped,
    "taken": Taken,
    "launching": Launching,
    "launch_finished": LaunchFinished,
    "launched": Launched,
    "survey": SavedLowerBounds,
    "screened": Screened,
    "tuned": Tuned,
    "covered": Covered,
    "span_finished": SpanFinished,
    "default_checked": DefaultChecked,
    "outdated": Outdated,
    "failed": Failed,
    "rejected": Rejected,
    "rejections_released": RejectionsReleased,
    "quarantined": Quarantined,
    "released": Released,
    "retired": Retired,
}
