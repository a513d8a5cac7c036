"""What a solution's time at one token count says about its time at another."""

import math
from array import array
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import gt, lt

from gemmtune.gemm import Shape

_LARGEST_WAVE_ELEMENTS = 304 * 256 * 256  # MI300X's compute units, each with a large tile


@dataclass(frozen=True)
class LowerBounds:
    """Roughly the least that solutions take at a shape. Packed: the supervisor keeps many."""

    solution_ids: bytes
    times_us: bytes
    share: float = 1.0  # of each time, that holds at the shape in hand

    @classmethod
    def of(cls, times_us: Mapping[int, float]) -> "LowerBounds":
        return cls(array("q", times_us).tobytes(), array("f", times_us.values()).tobytes())

    @property
    def size_bytes(self) -> int:
        return len(self.solution_ids) + len(self.times_us)

    def carried(self, from_m: int, to: Shape) -> "LowerBounds":
        """More tokens take no less time, and k times as many no more than k launches do.

        Once the output fills the GPU, time grows with the tokens, but for the last wave of tiles.
        """
        waves = from_m * to.n * to.batch / _LARGEST_WAVE_ELEMENTS
        growth = to.m / from_m * waves / (waves + 1)
        return replace(self, share=self.share * max(growth, 1 / math.ceil(from_m / to.m)))

    def scaled(self, factor: float) -> dict[int, float]:
        times = [time_us * factor for time_us in array("f", self.times_us)]
        return dict(zip(array("q", self.solution_ids), times, strict=True))


# Consecutive shapes mostly get the same surveys.
@lru_cache(maxsize=2)
def greatest_bounds_us(lower_bounds: tuple[LowerBounds, ...]) -> Mapping[int, float]:
    return _merged((bounds.scaled(bounds.share) for bounds in lower_bounds), gt)


@lru_cache(maxsize=2)
def least_lags(lower_bounds: tuple[LowerBounds, ...]) -> Mapping[int, float]:
    """Each solution's time as a multiple of the best, where that is least."""

    def lags(bounds: LowerBounds) -> dict[int, float]:
        return bounds.scaled(1 / max(min(array("f", bounds.times_us), default=0.0), 1e-3))

    return _merged(map(lags, lower_bounds), lt)


def _merged(
    tables: Iterator[dict[int, float]], displaces: Callable[[float, float], bool]
) -> dict[int, float]:
    merged = next(tables, {})
    for table in tables:
        merged |= {
            i: new for i, new in table.items() if i not in merged or displaces(new, merged[i])
        }
    return merged
