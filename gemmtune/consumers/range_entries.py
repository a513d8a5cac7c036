"""The entries that a layer's ranges give to a format which matches M exactly."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_, or_

from gemmtune.gemm import Shape
from gemmtune.journal.coverage import MAX_COVERED_M, covered_layer
from gemmtune.journal.records import Covered
from gemmtune.journal.state import State
from gemmtune.sizes import Sizes


@dataclass(frozen=True)
class RangeEntry:
    layer: Shape
    covered: Covered
    sizes: Sizes

    def times_us(self) -> Iterator[tuple[int, float]]:
        """For each size, the time at the next one that was measured, or else at the last."""
        timings, place = self.covered.timings, 0
        for m in self.sizes:
            while timings[place].m + 1 < m and place + 1 < len(timings):  # it is often the odd one
                place += 1
            yield m, timings[place].time_us


def range_entries(
    state: State,
    is_held: Callable[[Shape], bool],
    key_of: Callable[[Shape], str],
    is_usable: Callable[[Covered], bool],
    keyed_shapes: Iterable[Shape],
) -> tuple[list[RangeEntry], int]:
    """With the number of sizes left out. The keys of `keyed_shapes` are theirs alone.

    Where several layers share their keys, a size needs the same solution in all of them.
    """
    sharing = defaultdict(list)
    for layer, ranges in state.ranges_by_layer().items():
        if is_held(layer):
            sharing[key_of(layer)].append([RangeEntry(layer, *each) for each in ranges])
    taken: dict[str, Sizes] = defaultdict(Sizes)
    for shape in keyed_shapes if sharing else ():
        if shape.m <= MAX_COVERED_M and (layer_of_shape := covered_layer(shape)):
            taken[key_of(layer_of_shape)] |= Sizes.of([shape.m])
    found, left_out = [], 0
    for key, by_layer in sorted(sharing.items()):
        usable = [[each for each in entries if is_usable(each.covered)] for entries in by_layer]
        by_index = list(map(_sizes_by_index, usable))
        wanted = reduce(or_, (each.sizes for entries in by_layer for each in entries), Sizes())
        left_out += len(wanted - taken[key])
        for entry in usable[0]:
            agreed = reduce(and_, (each[entry.covered.solution.index] for each in by_index))
            if sizes := (entry.sizes & agreed) - taken[key]:
                found.append(replace(entry, sizes=sizes))
                left_out -= len(sizes)
    return found, left_out


def _sizes_by_index(entries: list[RangeEntry]) -> dict[int, Sizes]:
    by_index: dict[int, Sizes] = defaultdict(Sizes)
    for entry in entries:
        by_index[entry.covered.solution.index] |= entry.sizes
    return by_index
