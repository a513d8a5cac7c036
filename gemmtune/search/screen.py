"""One look at each solution, just long enough to tell the contenders from the hopeless."""

import math
from collections.abc import Callable, Iterable, Mapping

from gemmtune.search.race import Meter, launches_to_fill

_HOPELESS_FACTOR = 1.2
_INTERVAL_US = 30
_CALIBRATED_BELOW_US = 500
_MIN_GLANCE_EXCESS_US = 2.0
_CONTENDER_MARGIN = 0.10
_MAX_CONTENDERS = 48


class Screen:
    def __init__(
        self,
        meter: Meter,
        times_us: Mapping[int, float],
        on_look: Callable[[int, float], None] = lambda index, time_us: None,
    ) -> None:
        self._meter, self._on_look = meter, on_look
        self.times_us = dict(times_us)
        self.best_us = min(self.times_us.values(), default=math.inf)
        self._launches = 0  # one count for all, so that an interval's fixed cost weighs alike
        self._glance_excess_us = 0.0
        self._skipped: set[int] = set()

    def skip(self, indices: Iterable[int]) -> None:
        self._skipped.update(indices)

    def look(self, index: int) -> float | None:
        if index in self.times_us or index in self._skipped:
            return self.times_us.get(index)
        time_us = self._measure(index) if self._launches else self._calibrate(index)
        if time_us is not None:
            self.times_us[index] = time_us
            self.best_us = min(self.best_us, time_us)
            self._on_look(index, time_us)
        return time_us

    def _measure(self, index: int) -> float | None:
        if (glance_us := self._meter.glance(index)) is None:
            return None
        estimate_us = glance_us - self._glance_excess_us
        if estimate_us > self.best_us * _HOPELESS_FACTOR + self._glance_excess_us / 2:
            return estimate_us
        return self._meter.time(index, self._launches)

    def _calibrate(self, index: int) -> float | None:
        """The first solution shows how long a batch should be, and how far a glance overshoots."""
        time_us = self._meter.time(index, 1)
        if time_us is None:
            return None
        self._launches = launches_to_fill(_INTERVAL_US, time_us)
        if time_us > _CALIBRATED_BELOW_US:
            return time_us
        glance_us = sorted(self._meter.glance(index) or 0.0 for _ in range(5))[-2]
        time_us = self._meter.time(index, self._launches)
        self._glance_excess_us = max(_MIN_GLANCE_EXCESS_US, glance_us - (time_us or glance_us))
        return time_us


def ranked(times_us: Mapping[int, float]) -> list[int]:
    return sorted(times_us, key=times_us.__getitem__)


def contenders(times_us: Mapping[int, float], may_run: Callable[[int], bool]) -> list[int]:
    """Those close enough to the best that one noisy look cannot rule them out."""
    chosen: list[int] = []
    for index in ranked(times_us):
        is_behind = chosen and times_us[index] > times_us[chosen[0]] * (1 + _CONTENDER_MARGIN)
        if len(chosen) == _MAX_CONTENDERS or (is_behind and len(chosen) > 1):
            break
        if may_run(index):
            chosen.append(index)
    return chosen
