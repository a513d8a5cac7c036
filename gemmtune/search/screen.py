"""One look at each solution, just long enough to tell the contenders from the hopeless."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping

from gemmtune.search.race import USUAL, Meter, Round, launches_to_fill

_HOPELESS_FACTOR = 1.1
_INTERVAL_US = 30
_LONG_LAUNCH_US = 500  # above it, what a glance adds to a kernel's time no longer matters
_GLANCE_SUFFICES_US, _GLANCES_AGREE = 100, 0.02
_MIN_GLANCE_EXCESS_US = 2.0


class Screen:
    """`best_us` is the time to beat: the least among the solutions that are admitted."""

    def __init__(
        self,
        meter: Meter,
        times_us: Mapping[int, float],
        on_time: Callable[[int, float], None] = lambda solution_id, time_us: None,
    ) -> None:
        self._meter, self._on_look = meter, on_time
        self.times_us = dict(times_us)
        self.best_us = min(self.times_us.values(), default=math.inf)
        self._launches = 0  # one count for all, so that an interval's fixed cost weighs alike
        self._glance_excess_us = 0.0
        self._skipped: set[int] = set()
        self._admits: Callable[[int], bool] = lambda solution_id: True
        self._dismissed: set[int] = set()
        self._inherited, self._inherited_best_us = set(times_us), self.best_us

    def skip(self, solution_ids: Iterable[int]) -> None:
        """In place of those skipped so far."""
        self._skipped = set(solution_ids)

    def admit_only(self, admits: Callable[[int], bool]) -> None:
        """The others no longer count, and those that they made look hopeless are timed after all.

        Call it again when `admits` changes its answers. It is asked as late as possible.
        """
        self._admits, self.best_us = admits, math.inf
        for solution_id in ranked(self.times_us):
            if self._is_hopeless(self.times_us[solution_id]):
                break
            if not admits(solution_id):
                continue
            if self._had_only_a_glance(solution_id):
                self._record(solution_id, self._measure(solution_id, self.times_us[solution_id]))
            else:
                self.best_us = min(self.best_us, self.times_us[solution_id])

    def admitted(self) -> Iterator[int]:
        """Of those that have a time, the fastest first."""
        return filter(self._admits, ranked(self.times_us))

    def screen_solution(self, solution_id: int, is_likely_contender: bool = False) -> float | None:
        """A likely contender would get a batch after its glance, so it skips the glance."""
        if (
            solution_id not in self.times_us
            and solution_id not in self._skipped
            and self._admits(solution_id)
        ):
            is_batch_due = is_likely_contender and self.best_us < _GLANCE_SUFFICES_US
            self._record(
                solution_id, self._measure(solution_id, self.best_us if is_batch_due else None)
            )
        return self.times_us.get(solution_id)

    def _record(self, solution_id: int, time_us: float | None) -> None:
        if time_us is not None:
            self.times_us[solution_id] = time_us
            self.best_us = min(self.best_us, time_us)
            self._on_look(solution_id, time_us)

    def _had_only_a_glance(self, solution_id: int) -> bool:
        if solution_id in self._inherited:  # it does not say how it was taken, so its time must
            return self._is_hopeless(self.times_us[solution_id], self._inherited_best_us)
        return solution_id in self._dismissed

    def _is_hopeless(self, estimate_us: float, best_us: float | None = None) -> bool:
        return (
            estimate_us > (best_us or self.best_us) * _HOPELESS_FACTOR + self._glance_excess_us / 4
        )

    def _measure(self, solution_id: int, estimate_us: float | None = None) -> float | None:
        self._dismissed.discard(solution_id)
        self._inherited.discard(solution_id)
        if not self._launches:
            return self._calibrate(solution_id)
        if estimate_us is None and (estimate_us := self._glance(solution_id)) is None:
            return None
        if self._is_hopeless(estimate_us):
            is_near_miss = estimate_us - self._glance_excess_us < self.best_us
            if is_near_miss and solution_id not in self.times_us:
                # It is the best after all if its code was out of the caches.
                estimate_us = min(estimate_us, self._glance(solution_id) or estimate_us)
            if self._is_hopeless(estimate_us):
                self._dismissed.add(solution_id)
                return estimate_us
        if estimate_us > max(self.best_us, _LONG_LAUNCH_US):
            return estimate_us  # only a new best is timed again: too low, it would hide others
        # A batch would be this one launch again, at the price of a graph.
        again_us = self._glance(solution_id) if estimate_us > _GLANCE_SUFFICES_US else None
        if again_us and math.isclose(again_us, estimate_us, rel_tol=_GLANCES_AGREE):
            return min(again_us, estimate_us)
        return self._meter.time(solution_id, self._launches)

    def _glance(self, solution_id: int) -> float | None:
        glance_us = self._meter.time_single_launch(solution_id)
        return None if glance_us is None else glance_us - self._glance_excess_us

    def _calibrate(self, solution_id: int) -> float | None:
        """The first solution shows how long a batch should be, and how far a glance overshoots."""
        time_us = self._meter.time(solution_id, 1)
        if time_us is None:
            return None
        self._launches = launches_to_fill(_INTERVAL_US, time_us)
        if time_us > _LONG_LAUNCH_US:
            return time_us
        glance_us = sorted(self._meter.time_single_launch(solution_id) or 0.0 for _ in range(5))[-2]
        time_us = self._meter.time(solution_id, self._launches)
        self._glance_excess_us = max(_MIN_GLANCE_EXCESS_US, glance_us - (time_us or glance_us))
        return time_us


def ranked(times_us: Mapping[int, float]) -> list[int]:
    return sorted(times_us, key=times_us.__getitem__)


def contenders(
    times_us: Mapping[int, float], may_run: Callable[[int], bool], first_round: Round = USUAL[0]
) -> list[int]:
    """Those close enough to the best that one noisy look cannot rule them out."""
    chosen: list[int] = []
    for solution_id in ranked(times_us):
        is_behind = chosen and times_us[solution_id] > times_us[chosen[0]] * (
            1 + first_round.margin
        )
        if len(chosen) == first_round.places or (is_behind and len(chosen) > 1):
            break
        if may_run(solution_id):
            chosen.append(solution_id)
    return chosen
