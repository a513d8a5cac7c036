"""Lets the shapes of one layer learn from each other."""

import bisect
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import chain, islice, zip_longest

from gemmtune.gemm import Shape
from gemmtune.search.explore import Hints
from gemmtune.search.lower_bounds import LowerBounds

# A solution that wins between two sizes this close is near the front at one of them.
_MAX_BRACKET = 2.0
_SMALLEST_TILE = 16  # below it, all token counts cost the same
_FIRST_LEADERS = 8
_MAX_SURVEYS_BYTES = 32 << 20  # some 1,500 on hipBLASLt; losing one only costs time


def _are_close(smaller_m: int, larger_m: int) -> bool:
    return larger_m + _SMALLEST_TILE <= _MAX_BRACKET * (smaller_m + _SMALLEST_TILE)


def fully_searched_shapes(shapes: Iterable[Shape]) -> list[Shape]:
    """The fewest shapes of one layer that leave each of the others between two close ones."""
    ordered = sorted(shapes, key=lambda shape: shape.m)
    chosen = ordered[:1]
    for shape, following in zip_longest(ordered[1:], ordered[2:]):
        if following is None or not _are_close(chosen[-1].m, following.m):
            chosen.append(shape)
    return chosen


class Neighbours:
    def __init__(self) -> None:
        self._sizes: dict[Shape, list[int]] = defaultdict(list)
        self._leaders: dict[Shape, dict[int, tuple[Sequence[int], bool]]] = defaultdict(dict)
        self._surveys: dict[Shape, dict[int, LowerBounds]] = defaultdict(dict)
        self._oldest_first: deque[tuple[Shape, int]] = deque()  # with each survey's bytes
        self._surveys_bytes = 0

    def add(self, shape: Shape, leaders: Sequence[int], is_thorough: bool) -> None:
        layer = shape.layer
        if shape.m not in self._leaders[layer]:
            bisect.insort(self._sizes[layer], shape.m)
        self._leaders[layer][shape.m] = leaders, is_thorough

    def add_lower_bounds(self, shape: Shape, bounds: LowerBounds) -> None:
        self._surveys[shape.layer][shape.m] = bounds
        self._oldest_first.append((shape, bounds.size_bytes))
        self._surveys_bytes += bounds.size_bytes
        while self._surveys_bytes > _MAX_SURVEYS_BYTES:
            oldest, size_bytes = self._oldest_first.popleft()
            self._surveys[oldest.layer].pop(oldest.m, None)
            self._surveys_bytes -= size_bytes

    def hints(self, shape: Shape) -> Hints:
        leaders = self._leaders[shape.layer]
        nearest = self._nearest(shape, thorough=True) or self._nearest(shape, thorough=False)
        candidates = dict.fromkeys(
            chain.from_iterable(zip_longest(*(leaders[m][0] for m in nearest)))
        )
        candidates.pop(None, None)  # where one list of leaders was the shorter
        return Hints(tuple(candidates), self.is_bracketed(shape), self._nearest_surveys(shape))

    def leaders_around(self, shape: Shape, first_m: int) -> dict[int, tuple[int, ...]]:
        """The first leaders of each size from `first_m` to the shape's, and of the next beyond."""
        sizes, leaders = self._sizes[shape.layer], self._leaders[shape.layer]
        start = max(0, bisect.bisect_left(sizes, first_m) - 1)
        around = sizes[start : bisect.bisect_right(sizes, shape.m) + 1]
        return {m: tuple(leaders[m][0][:_FIRST_LEADERS]) for m in around if leaders[m][1]}

    def is_bracketed(self, shape: Shape) -> bool:
        nearest = self._nearest(shape, thorough=True)
        return len(nearest) == 2 and _are_close(*nearest)

    def _nearest(self, shape: Shape, thorough: bool) -> list[int]:
        """The next size with leaders on either side; if `thorough`, of those searched in full."""
        layer = shape.layer
        sizes, leaders = self._sizes[layer], self._leaders[layer]
        below = range(bisect.bisect_left(sizes, shape.m) - 1, -1, -1)
        above = range(bisect.bisect_right(sizes, shape.m), len(sizes))
        return [
            m
            for side in (below, above)
            for m in islice((sizes[at] for at in side if leaders[sizes[at]][1] or not thorough), 1)
        ]

    def _nearest_surveys(self, shape: Shape) -> tuple[LowerBounds, ...]:
        lower_bounds = self._surveys[shape.layer]
        below = max((m for m in lower_bounds if m < shape.m), default=None)
        above = min((m for m in lower_bounds if m > shape.m), default=None)
        return tuple(lower_bounds[m].carried(m, shape) for m in (below, above) if m is not None)
