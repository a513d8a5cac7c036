"""This module follows the fastest solution of a layer up through its token counts."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice, zip_longest

from gemmtune.gemm import SolutionId
from gemmtune.search.race import Meter, Round, race

# At each size, as many solutions of the pool are launched as fit this time, within these counts.
_POOL_TIME_US = 5000
_MIN_POOL_LAUNCHES = 4
_MAX_POOL_LAUNCHES = 48
_SINGLE_LAUNCH_COST_US = 80  # beyond the kernel's own time
_SINGLE_LAUNCH_SCATTER_US = 1.0
_SINGLE_LAUNCH_SUFFICES_US = 150  # above it, the finalists need no race
_FINALISTS = 4
_FINALIST_MARGIN = 0.04
_ROUNDS = (Round(_FINALISTS, _FINALIST_MARGIN, 50), Round(2, 0.015, 100))
_KEPT_LEADERS = 3
_FORMER_WINNER_MARGIN = 0.02
_FORMER_WINNERS_A_SIZE = 4


class Sweep:
    """A sweep finds the fastest of a pool of solutions at each of a rising series of sizes.

    More tokens seldom take less time. So a solution that lost is not launched again until the best
    time has grown to its own, and one that is far behind is launched at very few sizes.

    Former winners take turns whatever their last time was: stream-K can be slow at one size, and
    the fastest again at a larger one.
    """

    def __init__(
        self, pool: Iterable[SolutionId], former_winners: Iterable[SolutionId] = ()
    ) -> None:
        self._untimed = dict.fromkeys(pool)
        # The one that has waited longest for a launch comes first.
        self._former_winners = dict.fromkeys(former_winners)
        self._lower_bounds_us: dict[SolutionId, float] = {}  # each solution's latest time
        self._leaders: list[SolutionId] = []
        self._rng = random.Random(0)

    def add_first(self, solution_ids: Iterable[SolutionId]) -> None:
        """Puts solutions at the head of the pool, unless they have been timed already."""
        untimed = [each for each in solution_ids if each not in self._lower_bounds_us]
        self._untimed = dict.fromkeys(untimed) | self._untimed

    def rough_times_us(
        self,
        meter: Meter,
        likely: Sequence[SolutionId],
        admits: Callable[[SolutionId], bool],
        uses_pool: bool,
    ) -> dict[SolutionId, float]:
        """Times single launches at the meter's size, and returns them with the fastest first.

        It launches the `likely` solutions, the leaders of the last size and, with `uses_pool`,
        some of the pool. Sizes should come in ascending order.
        """
        times_us: dict[SolutionId, float] = {}

        def launch_each(solution_ids: Iterable[SolutionId]) -> None:
            for solution_id in solution_ids:
                self._untimed.pop(solution_id, None)
                if not admits(solution_id):
                    continue
                time_us = meter.time_single_launch(solution_id)
                if time_us is not None:
                    times_us[solution_id] = time_us
                    self._lower_bounds_us[solution_id] = time_us

        launch_each(dict.fromkeys([*likely, *self._leaders]))
        if not times_us:
            launch_each([*self._untimed, *self._lower_bounds_us])
        elif uses_pool:
            launch_each(self._worth_launching(times_us, admits))
        ranked = sorted(times_us, key=times_us.__getitem__)
        if ranked:
            self._leaders = ranked[:_KEPT_LEADERS]
        for solution_id in ranked:
            has_won = times_us[solution_id] <= times_us[ranked[0]] * (1 + _FORMER_WINNER_MARGIN)
            if has_won or solution_id in self._former_winners:
                # It has had its turn, and goes to the end of the queue.
                self._former_winners.pop(solution_id, None)
                self._former_winners[solution_id] = None
        return {solution_id: times_us[solution_id] for solution_id in ranked}

    def winner(self, meter: Meter, rough_times_us: dict[SolutionId, float]) -> SolutionId:
        """Returns the fastest solution, after a short race if the rough times leave that open."""
        best_us = min(rough_times_us.values())
        limit_us = best_us * (1 + _FINALIST_MARGIN) + _SINGLE_LAUNCH_SCATTER_US
        finalists = [
            solution_id
            for solution_id in islice(rough_times_us, _FINALISTS)
            if rough_times_us[solution_id] <= limit_us
        ]
        if len(finalists) > 1 and best_us < _SINGLE_LAUNCH_SUFFICES_US:
            ranking = race(meter, finalists, best_us, self._rng, _ROUNDS)
            if ranking:
                finalists = ranking
        self._leaders = list(dict.fromkeys(finalists + self._leaders))[:_KEPT_LEADERS]
        return finalists[0]

    def _worth_launching(
        self, times_us: dict[SolutionId, float], admits: Callable[[SolutionId], bool]
    ) -> list[SolutionId]:
        """Chooses which solutions of the pool to launch, beside those in `times_us`.

        Three queues take turns: the former winners, the solutions that were never timed, and those
        whose lower bound the best time has now passed.
        """
        best_us = min(times_us.values())
        bounds_us = self._lower_bounds_us
        affordable = math.ceil(_POOL_TIME_US / (best_us + _SINGLE_LAUNCH_COST_US))
        count = max(_MIN_POOL_LAUNCHES, min(_MAX_POOL_LAUNCHES, affordable))
        overtaken = (
            each for each in bounds_us if bounds_us[each] < best_us and each not in times_us
        )
        former_winners = (
            each for each in self._former_winners if each not in times_us and admits(each)
        )
        turns = zip_longest(
            islice(former_winners, _FORMER_WINNERS_A_SIZE),
            self._untimed,
            filter(admits, sorted(overtaken, key=bounds_us.__getitem__)),
        )
        chosen: dict[SolutionId, None] = {}
        for solution_id in chain.from_iterable(turns):
            if len(chosen) == count:
                break
            if solution_id is not None:
                chosen[solution_id] = None
        return list(chosen)
