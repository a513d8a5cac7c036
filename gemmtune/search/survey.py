"""What a solution's time at one token count says about its time at another."""

import math
from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Survey:
    """Roughly the least that solutions take at a shape. Packed: the supervisor keeps many."""

    indices: bytes
    times_us: bytes
    share: float = 1.0  # of each time, that holds at the shape in hand

    @classmethod
    def of(cls, times_us: Mapping[int, float]) -> "Survey":
        return cls(array("q", times_us).tobytes(), array("f", times_us.values()).tobytes())

    @property
    def size_bytes(self) -> int:
        return len(self.indices) + len(self.times_us)

    def carried(self, from_m: int, to_m: int) -> "Survey":
        """More tokens take no less time, and k times as many no more than k launches do."""
        return replace(self, share=self.share / math.ceil(from_m / to_m))


def floors_us(surveys: Iterable[Survey]) -> dict[int, float]:
    floors: dict[int, float] = {}
    for survey in surveys:
        indices, times_us = array("q", survey.indices), array("f", survey.times_us)
        for index, time_us in zip(indices, times_us, strict=True):
            floors[index] = max(floors.get(index, 0.0), time_us * survey.share)
    return floors


def least_lags(surveys: Iterable[Survey]) -> dict[int, float]:
    """Each solution's time as a multiple of the best, where that is least."""
    lags: dict[int, float] = {}
    for survey in surveys:
        indices, times_us = array("q", survey.indices), array("f", survey.times_us)
        best_us = max(min(times_us, default=0.0), 1e-3)
        for index, time_us in zip(indices, times_us, strict=True):
            lags[index] = min(lags.get(index, math.inf), time_us / best_us)
    return lags
