"""What a supervisor and a worker say to each other, besides the outcomes themselves."""

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from gemmtune.gemm import Device, Identity, Scene, Shape, Solution
from gemmtune.outcomes import Effort, Failed, Launching, Rejected, Screened, Tuned
from gemmtune.search.explore import Hints
from gemmtune.search.survey import Survey


@dataclass(frozen=True)
class Settings:
    backend: str = "auto"
    library: Path | None = None
    timeout_s: float | None = None
    audit: bool = True
    core_dumps: bool = False


@dataclass(frozen=True)
class Open:
    backend: str
    device: Device
    threads: int


@dataclass(frozen=True)
class Bans:
    """Kernel ids. Sent whenever they change, even in the middle of a job."""

    banned: frozenset[str] = frozenset()
    known_wrong: frozenset[str] = frozenset()  # already wrong in a fresh worker, at some shape


@dataclass(frozen=True)
class Proceed:
    """Answers `Launching`, once that is on the disk."""


@dataclass(frozen=True)
class Claim:
    """What a row of somebody's tuned file says."""

    index: int
    kernel: str  # empty if the row names none
    repair: bool = False  # if it does not hold, find the kernel by name or else tune afresh


@dataclass(frozen=True)
class Tune:
    shape: Shape
    effort: Effort = Effort.FULL
    hints: Hints = field(default_factory=Hints)
    screened: dict[Device, dict[int, float]] = field(default_factory=dict)
    rejected: dict[int, str] = field(default_factory=dict)
    earlier: Tuned | None = None  # a result whose election must be held again
    claim: Claim | None = None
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
    scene: Scene | None = None
    is_rerun: bool = False  # of a quarantined kernel, after which the worker exits in any case


Job = Tune | Control | Trial
Order = Open | Bans | Proceed | Job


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
    timing_method: str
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


class Cause(Enum):
    """Why a worker ended. The value is the reason as users read it."""

    UNUSABLE = "the device or library is unusable"
    OUTSIDE = "killed or stopped from outside"
    OUT_OF_MEMORY = "out of memory"
    OUR_ERROR = "an error in gemmtune"
    RESET = "GPU hang or reset"
    ECC = "ECC error"
    MEMORY_FAULT = "memory fault"
    ILLEGAL_INSTRUCTION = "illegal instruction"
    SEGFAULT = "host segfault"
    STRAY_WRITE = "stray write"
    SPOILS = "spoils later launches"
    DEADLINE = "missed deadline"
    EXIT = "unexplained exit"
    WRONG = "wrong output"
    MACHINE_DOWN = "the machine went down"
    RERUN_SURVIVED = "it ran without a fault"


@dataclass(frozen=True)
class LastWords:
    """The worker is about to exit. Without a cause, the supervisor reads it from the text."""

    text: str
    cause: Cause | None = None
    predecessors: tuple[int, ...] = ()


class SpoiledError(Exception):
    """The process has seen something after which it must not be trusted."""

    def __init__(self, last_words: LastWords) -> None:
        super().__init__(last_words.text)
        self.last_words = last_words


Report = (
    Devices
    | Ready
    | Probed
    | Passed
    | Surveyed
    | Tried
    | Postponed
    | LastWords
    | Screened
    | Launching
    | Rejected
    | Tuned
    | Failed
)
