"""Chooses which solutions get a look."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from gemmtune.gemm import Family
from gemmtune.journal.records import Effort
from gemmtune.search.lower_bounds import LowerBounds, greatest_bounds_us, least_lags
from gemmtune.search.screen import Screen

Space = Mapping[int, Family]  # by each solution's index

LEADERS = 128
_QUICK_LEADS = 8
# Between two close neighbours: how many leads, how many that did best there, and how many by lot.
_BRACKETED_LEADS, _PROMISING, _DRAWN = 32, 48, 16
_REPRESENTATIVE_TRIES = 4
# Floors are rough: a tile that overhangs the matrix can be slower than it is at a larger M.
_FLOOR_SLACK = 1.6
# They are held against this place, so that a few lucky looks or wrong kernels hide nothing.
_FRONT_PLACES = 16
# For each stage: how many families, how far behind the best they may be, and their members seen.
_DEEPENING = ((32, 0.3, 4), (12, 0.1, 16), (4, 0.04, 48))
_BRACKETED_DEEPENING = ((4, 0.05, 8),)
_MAX_PASSES = 3


@dataclass(frozen=True)
class Hints:
    candidates: tuple[int, ...] = ()  # what did well on neighbouring shapes, best first
    bracketed: bool = False  # close neighbours on both sides have been searched in full
    lower_bounds: tuple[
        LowerBounds, ...
    ] = ()  # the nearest on either side, as seen from this shape


def explore(screen: Screen, space: Space, hints: Hints, effort: Effort, rng: random.Random) -> None:
    candidates = [solution_id for solution_id in hints.candidates if solution_id in space]
    count = _BRACKETED_LEADS if hints.bracketed else None
    for solution_id in candidates[: _QUICK_LEADS if effort is Effort.QUICK else count]:
        screen.screen_solution(solution_id, is_likely_contender=hints.bracketed)
    if effort is Effort.QUICK:
        return
    families = [family for solution_id, family in space.items() if solution_id == family[0]]
    if effort is Effort.EXHAUSTIVE:
        for family in _drawn(families, rng):
            for solution_id in family:
                screen.screen_solution(solution_id)
        return
    for family in _worth_a_look(families, screen, hints, rng):
        _look_at_one(screen, family)
    _deepen(screen, space, _BRACKETED_DEEPENING if hints.bracketed else _DEEPENING)


def leaders(screen: Screen, space: Space, finalists: Sequence[int]) -> tuple[int, ...]:
    """What neighbours should try: the first finalists, then the best of each leading family."""
    best_of_family: dict[int, int] = {}
    for solution_id in screen.admitted():
        best_of_family.setdefault(space.get(solution_id, (solution_id,))[0], solution_id)
        if len(best_of_family) == LEADERS:
            break
    return tuple(dict.fromkeys([*finalists[:_QUICK_LEADS], *best_of_family.values()]))[:LEADERS]


def front(screen: Screen) -> list[int]:
    """The solutions that decide what is passed over. If they change, explore again."""
    return list(islice(screen.admitted(), _FRONT_PLACES))


def lower_bounds_of(screen: Screen, hints: Hints) -> LowerBounds:
    """For the neighbours. What was passed over here keeps its floor."""
    return LowerBounds.of({**greatest_bounds_us(hints.lower_bounds), **screen.times_us})


def _worth_a_look(
    families: list[Family], screen: Screen, hints: Hints, rng: random.Random
) -> list[Family]:
    floors = greatest_bounds_us(hints.lower_bounds)
    front_us = max(
        (screen.times_us[solution_id] for solution_id in front(screen)), default=math.inf
    )

    def below(limit_us: float, some: list[Family]) -> list[Family]:
        return [family for family in some if floors.get(family[0], 0.0) <= limit_us]

    possible = below(front_us * _FLOOR_SLACK, families)
    if not hints.bracketed:
        return _drawn(possible, rng)
    # A resumed run may have its neighbours' leaders, and not their surveys.
    if len(hints.lower_bounds) < 2:
        return _drawn(possible, rng, _DRAWN)
    lags = least_lags(hints.lower_bounds)
    unknown = [family for family in possible if family[0] not in floors]
    known = [f for f in below(front_us, possible) if f[0] in floors and f[0] not in screen.times_us]
    promising = sorted(known, key=lambda family: lags[family[0]])[:_PROMISING]
    return [*_drawn(unknown, rng), *promising, *_drawn(known, rng, _DRAWN)]


def _drawn(families: list[Family], rng: random.Random, count: int | None = None) -> list[Family]:
    """In random order, so that workers do not all run into one bad kernel at the same moment."""
    return rng.sample(families, min(len(families), count or len(families)))


def _look_at_one(screen: Screen, family: Family) -> None:
    for solution_id in family[:_REPRESENTATIVE_TRIES]:
        if screen.screen_solution(solution_id) is not None:
            return


def _deepen(screen: Screen, space: Space, stages: Sequence[tuple[int, float, int]]) -> None:
    """Ever more members of ever fewer families, until no new family reaches the front."""
    for _ in range(_MAX_PASSES):
        looked_at = len(screen.times_us)
        for places, margin, members in stages:
            for family in _leading_families(screen, space, places, margin):
                for solution_id in family[:members]:
                    screen.screen_solution(solution_id)
        if len(screen.times_us) == looked_at:
            return


def _leading_families(screen: Screen, space: Space, places: int, margin: float) -> list[Family]:
    leading: dict[int, Family] = {}
    for solution_id in screen.admitted():
        if len(leading) == places or screen.times_us[solution_id] > screen.best_us * (1 + margin):
            break
        if family := space.get(solution_id):
            leading.setdefault(family[0], family)
    return list(leading.values())
