"""Chooses which solutions get a look."""

import random
from collections.abc import Mapping, Sequence

from gemmtune.search.screen import Screen


def explore(
    screen: Screen,
    space: Mapping[int, tuple[int, ...]],
    leads: Sequence[int],
    rng: random.Random,
    exhaustive: bool,
) -> None:
    # Shuffled, so that workers do not all run into one bad kernel at the same moment.
    for index in [*leads, *rng.sample(list(space), len(space))]:
        if index in space:
            screen.look(index)
