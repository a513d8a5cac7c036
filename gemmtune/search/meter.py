"""The search's only window on the device."""

import math
from typing import Protocol

_MAX_LAUNCHES = 32


class Meter(Protocol):
    """Times are microseconds a launch, or None for a solution that may not or cannot run."""

    def glance(self, index: int) -> float | None:
        """One launch. It may come out too low, or a few microseconds too high."""

    def time(self, index: int, launches: int) -> float | None: ...


def launches_to_fill(interval_us: float, time_us: float) -> int:
    return max(1, min(_MAX_LAUNCHES, math.ceil(interval_us / max(time_us, 1e-3))))
