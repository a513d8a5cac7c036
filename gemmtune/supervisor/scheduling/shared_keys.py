"""Shapes that the override file cannot tell apart, such as a gradient with and without beta.

Their entry needs one solution that is safe for all. So they take turns, and each also audits what
the earlier ones chose.
"""

from collections import defaultdict
from collections.abc import Iterable

from gemmtune.consumers.entries import usable_picks
from gemmtune.consumers.override.writer import entry_key
from gemmtune.gemm import Shape
from gemmtune.journal.state import State


class SharedKeys:
    def __init__(self, shapes: Iterable[Shape]) -> None:
        by_key = defaultdict(list)
        for shape in shapes:
            by_key[entry_key(shape)].append(shape)
        self._sharing = {shape: each for each in by_key.values() if len(each) > 1 for shape in each}
        self.in_hand: set[Shape] = set()

    def must_wait(self, shape: Shape) -> bool:
        return any(other in self.in_hand for other in self._others(shape))

    def others_picks(self, shape: Shape, state: State) -> tuple[int, ...]:
        rows = filter(None, map(state.row, self._others(shape)))
        return tuple(dict.fromkeys(usable_picks(state, row)[0].solution.index for row in rows))

    def _others(self, shape: Shape) -> list[Shape]:
        return [other for other in self._sharing.get(shape, ()) if other != shape]
