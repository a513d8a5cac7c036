"""This module turns a solution's time at one token count into a lower bound at another."""

import math
from array import array
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import gt, lt

import msgspec

from gemmtune.gemm import Shape, SolutionId

_LARGEST_WAVE_ELEMENTS = 304 * 256 * 256  # MI300X's compute units, each with a large tile
_LEAST_TIME_US = 1e-3  # keeps a time of zero out of a division


@dataclass(frozen=True)
class LowerBounds:
    """Lower bounds say roughly how long each solution takes at the least, at one shape.

    They are packed into bytes, because the supervisor keeps those of many shapes.
    """

    solution_ids: bytes  # a list in MessagePack
    times_us: bytes  # float32 numbers, in the same order
    share: float = 1.0  # each time is multiplied by this to hold at the shape in hand

    @classmethod
    def of(cls, times_us: Mapping[SolutionId, float]) -> "LowerBounds":
        """Packs the times that were measured at a shape."""
        return cls(
            solution_ids=msgspec.msgpack.encode(list(times_us)),
            times_us=array("f", times_us.values()).tobytes(),
        )

    @property
    def size_bytes(self) -> int:
        return len(self.solution_ids) + len(self.times_us)

    def carried(self, from_m: int, to: Shape) -> "LowerBounds":
        """Scales bounds that hold at `from_m` tokens so that they hold at another shape.

        More tokens take no less time, and k times as many take no more than k launches do.
        Once the output fills the GPU, time grows with the tokens, but for the last wave of tiles.
        """
        waves = from_m * to.n * to.batch / _LARGEST_WAVE_ELEMENTS
        growth = to.m / from_m * waves / (waves + 1)
        return replace(self, share=self.share * max(growth, 1 / math.ceil(from_m / to.m)))

    def scaled(self, factor: float) -> dict[SolutionId, float]:
        """Unpacks the measured times, and multiplies each by `factor`."""
        times = [time_us * factor for time_us in array("f", self.times_us)]
        return dict(zip(msgspec.msgpack.decode(self.solution_ids), times, strict=True))


# The two results below are cached, because consecutive shapes mostly get the same bounds.
@lru_cache(maxsize=2)
def greatest_bounds_us(lower_bounds: tuple[LowerBounds, ...]) -> Mapping[SolutionId, float]:
    """Returns, for each solution, the greatest of the bounds that the neighbours give it."""
    return _merged((bounds.scaled(bounds.share) for bounds in lower_bounds), displaces=gt)


@lru_cache(maxsize=2)
def least_lags(lower_bounds: tuple[LowerBounds, ...]) -> Mapping[SolutionId, float]:
    """Returns each solution's time as a multiple of the best, at the neighbour that suits it."""

    def lags(bounds: LowerBounds) -> dict[SolutionId, float]:
        best_us = min(array("f", bounds.times_us), default=0.0)
        return bounds.scaled(1 / max(best_us, _LEAST_TIME_US))

    return _merged(map(lags, lower_bounds), displaces=lt)


def _merged(
    tables: Iterator[dict[SolutionId, float]], displaces: Callable[[float, float], bool]
) -> dict[SolutionId, float]:
    """Joins the tables. A later value replaces an earlier one if `displaces(later, earlier)`."""
    merged = next(tables, {})
    for table in tables:
        merged |= {
            solution_id: value
            for solution_id, value in table.items()
            if solution_id not in merged or displaces(value, merged[solution_id])
        }
    return merged
