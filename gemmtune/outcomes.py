"""What a run finds out. Each of these is a journal record, so a field may be added only with a
default, and never renamed."""

from dataclasses import dataclass

from gemmtune.gemm import Device, Shape, Solution, kernel_id


@dataclass(frozen=True)
class Started:
    """A run began, and was asked for these shapes."""

    time: str
    shapes: tuple[Shape, ...]
    skipped: int = 0  # further shapes that already had someone else's row


@dataclass(frozen=True)
class Screened:
    """First looks at solutions of an unfinished shape, by index."""

    shape: Shape
    device: Device
    times_us: dict[int, float]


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
    """No solution of this kernel may run again, for any shape."""

    shape: Shape
    device: Device
    solution: Solution
    reason: str
    phase: str
    signal: str | None
    message: str  # the runtime's own words
    time: str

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


Record = Started | Screened | Tuned | Failed | Rejected | Quarantined | Released | Retired
