"""Follows the fastest solution of a layer up through its token counts."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice, zip_longest

from gemmtune.search.race import Meter, Round, race

# Looks at the pool for one size: as many as fit the time, within these counts.
_POOL_TIME_US, _LOOK_COST_US, _POOL_LOOKS = 5000, 80, (4, 48)
_FINALISTS, _FINALIST_MARGIN, _GLANCE_SCATTER_US = 4, 0.04, 1.0
_ROUNDS = (Round(_FINALISTS, _FINALIST_MARGIN, 50), Round(2, 0.015, 100))
_GLANCE_SUFFICES_US = 150
_KEPT = 3
_FORMER_WINNER_MARGIN, _FORMER_WINNER_LOOKS = 0.02, 4


class Sweep:
    """More tokens seldom take less time. So a solution that lost needs no further look until the
    best time has grown to its own, and one that is far behind gets very few.

    Former winners take turns whatever their last time: stream-K can be slow at one size, and the
    fastest again at a larger one.
    """

    def __init__(self, pool: Iterable[int], former_winners: Iterable[int] = ()) -> None:
        self._unseen = dict.fromkeys(pool)
        self._former_winners = dict.fromkeys(former_winners)  # the longest without a look first
        self._floors_us: dict[int, float] = {}
        self._leaders: list[int] = []
        self._rng = random.Random(0)

    def add_first(self, solution_ids: Iterable[int]) -> None:
        new = (solution_id for solution_id in solution_ids if solution_id not in self._floors_us)
        self._unseen = dict.fromkeys(new) | self._unseen

    def rough_times_us(
        self, meter: Meter, likely: Sequence[int], admits: Callable[[int], bool], uses_pool: bool
    ) -> dict[int, float]:
        """Rough times, the least first. Sizes should come in ascending order."""
        times_us: dict[int, float] = {}

        def screen_solution(solution_ids: Iterable[int]) -> None:
            for solution_id in solution_ids:
                self._unseen.pop(solution_id, None)
                if (
                    admits(solution_id)
                    and (time_us := meter.time_single_launch(solution_id)) is not None
                ):
                    times_us[solution_id] = self._floors_us[solution_id] = time_us

        screen_solution(dict.fromkeys([*likely, *self._leaders]))
        if not times_us:
            screen_solution([*self._unseen, *self._floors_us])
        elif uses_pool:
            screen_solution(self._worth_a_look(times_us, admits))
        ranked = sorted(times_us, key=times_us.__getitem__)
        self._leaders = ranked[:_KEPT] or self._leaders
        for solution_id in ranked:
            has_won = times_us[solution_id] <= times_us[ranked[0]] * (1 + _FORMER_WINNER_MARGIN)
            if has_won or solution_id in self._former_winners:
                self._former_winners.pop(solution_id, None)
                self._former_winners[solution_id] = None
        return {solution_id: times_us[solution_id] for solution_id in ranked}

    def winner(self, meter: Meter, rough_times_us: dict[int, float]) -> int:
        best_us = min(rough_times_us.values())
        limit_us = best_us * (1 + _FINALIST_MARGIN) + _GLANCE_SCATTER_US
        finalists = [
            solution_id
            for solution_id in islice(rough_times_us, _FINALISTS)
            if rough_times_us[solution_id] <= limit_us
        ]
        if len(finalists) > 1 and best_us < _GLANCE_SUFFICES_US:
            finalists = race(meter, finalists, best_us, self._rng, _ROUNDS) or finalists
        self._leaders = list(dict.fromkeys([*finalists, *self._leaders]))[:_KEPT]
        return finalists[0]

    def _worth_a_look(self, seen_us: dict[int, float], admits: Callable[[int], bool]) -> list[int]:
        best_us, bounds_us = min(seen_us.values()), self._floors_us
        fewest, most = _POOL_LOOKS
        count = max(fewest, min(most, math.ceil(_POOL_TIME_US / (best_us + _LOOK_COST_US))))
        overtaken = (i for i in bounds_us if bounds_us[i] < best_us and i not in seen_us)
        former_winners = (i for i in self._former_winners if i not in seen_us and admits(i))
        queues = (
            islice(former_winners, _FORMER_WINNER_LOOKS),
            self._unseen,
            filter(admits, sorted(overtaken, key=bounds_us.__getitem__)),
        )
        chosen: dict[int, None] = {}
        for solution_id in chain.from_iterable(zip_longest(*queues)):
            if len(chosen) == count:
                break
            if solution_id is not None:
                chosen[solution_id] = None
        return list(chosen)
