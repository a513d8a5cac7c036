"""Lets the shapes of one layer learn from each other."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from gemmtune.gemm import Shape
from gemmtune.search.explore import Hints

# A solution that wins between two sizes this close is near the front at one of them.
_MAX_BRACKET = 2.0
_SMALLEST_TILE = 16  # below it, all token counts cost the same


def _are_close(smaller_m: int, larger_m: int) -> bool:
    return larger_m + _SMALLEST_TILE <= _MAX_BRACKET * (smaller_m + _SMALLEST_TILE)


def anchors(shapes: Iterable[Shape]) -> list[Shape]:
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
        self._leaders: dict[tuple[Shape, int], tuple[Sequence[int], bool]] = {}

    def add(self, shape: Shape, leaders: Sequence[int], is_thorough: bool) -> None:
        layer = shape.layer
        if (layer, shape.m) not in self._leaders:
            bisect.insort(self._sizes[layer], shape.m)
        self._leaders[layer, shape.m] = leaders, is_thorough

    def hints(self, shape: Shape) -> Hints:
        layer = shape.layer
        sizes = self._sizes[layer]
        below = sizes[: bisect.bisect_left(sizes, shape.m)][::-1]
        above = sizes[bisect.bisect_right(sizes, shape.m) :]
        thorough = [m for side in (below, above) for m in self._nearest_thorough(layer, side)]
        nearest = thorough or below[:1] + above[:1]
        by_rank = chain.from_iterable(zip_longest(*(self._leaders[layer, m][0] for m in nearest)))
        leads = tuple(dict.fromkeys(index for index in by_rank if index is not None))
        return Hints(leads, bracketed=len(thorough) == 2 and _are_close(*thorough))

    def _nearest_thorough(self, layer: Shape, sizes: list[int]) -> list[int]:
        return next(([m] for m in sizes if self._leaders[layer, m][1]), [])
