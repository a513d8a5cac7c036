"""Chooses which solutions get a look."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gemmtune.outcomes import Effort
from gemmtune.search.screen import Screen, ranked

Space = Mapping[int, tuple[int, ...]]  # each solution's index, with its family

LEADERS = 128
_QUICK_LEADS = 8
_BRACKETED_SHARE = 0.08
_MIN_EXPLORED = 64
_REPRESENTATIVE_TRIES = 4
# For each stage: how many families, how far behind the best they may be, and their members seen.
_DEEPENING = ((40, 0.35, 4), (14, 0.15, 12), (6, 0.06, 64))
_MAX_PASSES = 3


@dataclass(frozen=True)
class Hints:
    leads: tuple[int, ...] = ()  # what did well on neighbouring shapes, best first
    bracketed: bool = False  # close neighbours on both sides have been searched in full


def explore(screen: Screen, space: Space, hints: Hints, effort: Effort, rng: random.Random) -> None:
    leads = [index for index in hints.leads if index in space]
    for index in leads[:_QUICK_LEADS] if effort is Effort.QUICK else leads:
        screen.look(index)
    if effort is Effort.QUICK:
        return
    families = list({family[0]: family for family in space.values()}.values())
    # Shuffled, so that workers do not all run into one bad kernel at the same moment.
    rng.shuffle(families)
    if effort is Effort.EXHAUSTIVE:
        for family in families:
            for index in family:
                screen.look(index)
        return
    if hints.bracketed:
        families = families[: max(_MIN_EXPLORED, int(len(families) * _BRACKETED_SHARE))]
    for family in families:
        _look_at_one(screen, family)
    _deepen(screen, space)


def leaders(screen: Screen, space: Space, finalists: Sequence[int]) -> tuple[int, ...]:
    """What neighbours should try: the first finalists, then the best of each leading family."""
    best_of_family: dict[int, int] = {}
    for index in ranked(screen.times_us):
        best_of_family.setdefault(space.get(index, (index,))[0], index)
    return tuple(dict.fromkeys([*finalists[:_QUICK_LEADS], *best_of_family.values()]))[:LEADERS]


def _look_at_one(screen: Screen, family: Sequence[int]) -> None:
    for index in _in_order(family)[:_REPRESENTATIVE_TRIES]:
        if screen.look(index) is not None:
            return


def _deepen(screen: Screen, space: Space) -> None:
    """Ever more members of ever fewer families, until no new family reaches the front."""
    for _ in range(_MAX_PASSES):
        looked_at = len(screen.times_us)
        for places, margin, members in _DEEPENING:
            for family in _leading_families(screen, space, places, margin):
                for index in _in_order(family)[:members]:
                    screen.look(index)
        if len(screen.times_us) == looked_at:
            return


def _leading_families(
    screen: Screen, space: Space, places: int, margin: float
) -> list[Sequence[int]]:
    leading: dict[int, Sequence[int]] = {}
    for index in ranked(screen.times_us):
        if len(leading) == places or screen.times_us[index] > screen.best_us * (1 + margin):
            break
        if family := space.get(index):
            leading.setdefault(family[0], family)
    return list(leading.values())


def _in_order(family: Sequence[int]) -> list[int]:
    """Spread over the family, and the same every time: a kernel's first launch is the dear one."""
    stride = next(step for step in (19, 17, 13, 1) if len(family) % step or step == 1)
    return [family[position * stride % len(family)] for position in range(len(family))]
