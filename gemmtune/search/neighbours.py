"""This module lets shapes that differ only in M learn from each other's searches."""

import bisect
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from itertools import chain, zip_longest
from operator import attrgetter
from typing import NamedTuple

from gemmtune.gemm import Shape, SolutionId
from gemmtune.search.explore import Hints
from gemmtune.search.lower_bounds import LowerBounds

# A solution that wins between two sizes this close is among the fastest at one of them.
_MAX_BRACKET = 2.0
_SMALLEST_TILE = 16  # below it, all token counts cost the same
_FIRST_LEADERS = 8
_MAX_LOWER_BOUNDS_BYTES = 32 << 20  # some 2,000 shapes on hipBLASLt; losing one only costs time

# The activations' leading dimension and a batch's strides can follow from M.
_FIELDS_THAT_VARY = ("m", "ldb", "strides")
_SHARED_FIELDS = [each.name for each in fields(Shape) if each.name not in _FIELDS_THAT_VARY]
_read_shared_fields = attrgetter(*_SHARED_FIELDS)


def neighbour_key(shape: Shape) -> Hashable:
    """Returns a key that is equal for shapes that differ only in M.

    Such shapes are neighbours, and tend to share their best solutions.
    """
    key: Hashable = _read_shared_fields(shape)
    return key


def _are_close(smaller_m: int, larger_m: int) -> bool:
    return larger_m + _SMALLEST_TILE <= _MAX_BRACKET * (smaller_m + _SMALLEST_TILE)


def fully_searched_shapes(shapes: Iterable[Shape]) -> list[Shape]:
    """Chooses, among shapes that are all neighbours, those to search in full.

    They are the fewest that leave each of the others between two close ones.
    """
    ordered = sorted(shapes, key=lambda shape: shape.m)
    chosen = ordered[:1]
    for shape, following in zip_longest(ordered[1:], ordered[2:]):
        if following is None or not _are_close(chosen[-1].m, following.m):
            chosen.append(shape)
    return chosen


class _Result(NamedTuple):
    """A result is what the search of one shape recommends to its neighbours."""

    leaders: Sequence[SolutionId]
    is_thorough: bool


@dataclass
class _Group:
    """A group holds what is known of the shapes that have one neighbour key, by their M."""

    sizes: list[int] = field(default_factory=list)  # those with a result, in ascending order
    results: dict[int, _Result] = field(default_factory=dict)
    lower_bounds: dict[int, LowerBounds] = field(default_factory=dict)

    def nearest_sizes(self, m: int, only_thorough: bool) -> list[int]:
        """Returns the next size below `m` and the next above it that have a result, if any do."""
        below = range(bisect.bisect_left(self.sizes, m) - 1, -1, -1)
        above = range(bisect.bisect_right(self.sizes, m), len(self.sizes))
        nearest = []
        for side in (below, above):
            for position in side:
                size = self.sizes[position]
                if self.results[size].is_thorough or not only_thorough:
                    nearest.append(size)
                    break
        return nearest

    def is_bracketed(self, m: int) -> bool:
        nearest = self.nearest_sizes(m, only_thorough=True)
        return len(nearest) == 2 and _are_close(nearest[0], nearest[1])

    def nearest_lower_bounds(self, shape: Shape) -> tuple[LowerBounds, ...]:
        """Returns the bounds of the nearest size on each side, scaled to the shape."""
        below = max((m for m in self.lower_bounds if m < shape.m), default=None)
        above = min((m for m in self.lower_bounds if m > shape.m), default=None)
        sizes = [m for m in (below, above) if m is not None]
        return tuple(self.lower_bounds[m].carried(m, shape) for m in sizes)


class Neighbours:
    """This class collects the results of finished searches, and makes hints for later ones."""

    def __init__(self) -> None:
        self._groups: dict[Hashable, _Group] = defaultdict(_Group)
        # Each entry is the group, the M and the size in bytes of some lower bounds.
        self._oldest_first: deque[tuple[_Group, int, int]] = deque()
        self._lower_bounds_bytes = 0

    def add(self, shape: Shape, leaders: Sequence[SolutionId], is_thorough: bool) -> None:
        """Notes the solutions that did best at a shape, and whether it was searched in full."""
        group = self._groups[neighbour_key(shape)]
        if shape.m not in group.results:
            bisect.insort(group.sizes, shape.m)
        group.results[shape.m] = _Result(leaders, is_thorough)

    def add_lower_bounds(self, shape: Shape, bounds: LowerBounds) -> None:
        """Keeps a shape's lower bounds, and drops the oldest if they take too much memory."""
        group = self._groups[neighbour_key(shape)]
        group.lower_bounds[shape.m] = bounds
        self._oldest_first.append((group, shape.m, bounds.size_bytes))
        self._lower_bounds_bytes += bounds.size_bytes
        while self._lower_bounds_bytes > _MAX_LOWER_BOUNDS_BYTES:
            oldest_group, m, size_bytes = self._oldest_first.popleft()
            oldest_group.lower_bounds.pop(m, None)
            self._lower_bounds_bytes -= size_bytes

    def hints(self, shape: Shape) -> Hints:
        """Returns what the nearest neighbour on each side can tell the search of a shape."""
        group = self._groups[neighbour_key(shape)]
        nearest = group.nearest_sizes(shape.m, only_thorough=True)
        if not nearest:
            nearest = group.nearest_sizes(shape.m, only_thorough=False)
        rankings = [group.results[m].leaders for m in nearest]
        # The rankings take turns, and None fills the places that the shorter one lacks.
        candidates = dict.fromkeys(chain.from_iterable(zip_longest(*rankings)))
        candidates.pop(None, None)
        return Hints(
            candidates=tuple(candidates),
            bracketed=group.is_bracketed(shape.m),
            lower_bounds=group.nearest_lower_bounds(shape),
        )

    def leaders_around(self, shape: Shape, first_m: int) -> dict[int, tuple[SolutionId, ...]]:
        """Returns the first few leaders of each fully searched size from `first_m` to the shape's.

        The next size beyond each end of that range counts too.
        """
        group = self._groups[neighbour_key(shape)]
        start = max(0, bisect.bisect_left(group.sizes, first_m) - 1)
        end = bisect.bisect_right(group.sizes, shape.m) + 1
        return {
            m: tuple(group.results[m].leaders[:_FIRST_LEADERS])
            for m in group.sizes[start:end]
            if group.results[m].is_thorough
        }

    def is_bracketed(self, shape: Shape) -> bool:
        """Says whether the shape lies between two close neighbours that were searched in full."""
        return self._groups[neighbour_key(shape)].is_bracketed(shape.m)
