"""One look at each solution, just long enough to tell the contenders from the hopeless."""

import math
from collections.abc import Callable, Mapping

from gemmtune.search.meter import Meter, launches_to_fill

_HOPELESS_FACTOR = 1.4
_GLANCE_ERROR_US = 6.0
_INTERVAL_US = 30
_CONTENDER_MARGIN = 0.15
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
        self._launches = 0

    def look(self, index: int) -> float | None:
        if index in self.times_us:
            return self.times_us[index]
        time_us = self._meter.glance(index)
        if time_us is not None and time_us <= self.best_us * _HOPELESS_FACTOR + _GLANCE_ERROR_US:
            # One count for all, so that the interval's fixed cost weighs on each alike.
            self._launches = self._launches or launches_to_fill(_INTERVAL_US, max(time_us, 8))
            time_us = self._meter.time(index, self._launches)
        if time_us is not None:
            self.times_us[index] = time_us
            self.best_us = min(self.best_us, time_us)
            self._on_look(index, time_us)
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
