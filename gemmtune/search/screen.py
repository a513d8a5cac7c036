"""This module times each solution just long enough to tell the contenders from the hopeless."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping

from gemmtune.gemm import SolutionId
from gemmtune.search.race import USUAL, Meter, Round, launches_to_fill

_HOPELESS_FACTOR = 1.1
_INTERVAL_US = 30
_LONG_LAUNCH_US = 500  # above it, the overhead of timing a single launch no longer matters
# Above this time, two single launches that agree so closely take the place of a batch.
_SINGLE_LAUNCH_SUFFICES_US = 100
_SINGLE_LAUNCHES_AGREE = 0.02
_MIN_SINGLE_LAUNCH_OVERHEAD_US = 2.0
_CALIBRATION_LAUNCHES = 5


class Screen:
    """A screen gives solutions of one shape a rough time each, their screening time.

    A solution gets a single launch first, and a batch only if it may be a contender.
    `times_us` holds the screening times, starting with any that are given from an earlier search.
    `best_us` is the time to beat, which is the least among the solutions that are admitted.
    """

    def __init__(
        self,
        meter: Meter,
        times_us: Mapping[SolutionId, float],
        on_time: Callable[[SolutionId, float], None] = lambda solution_id, time_us: None,
    ) -> None:
        self._meter = meter
        self._on_time = on_time
        self.times_us = dict(times_us)
        self.best_us = min(self.times_us.values(), default=math.inf)
        # All batches have one length, so that an interval's fixed cost weighs alike on all.
        self._batch_launches = 0
        self._single_launch_overhead_us = 0.0
        self._skipped: set[SolutionId] = set()
        self._admits: Callable[[SolutionId], bool] = lambda solution_id: True
        self._dismissed: set[SolutionId] = set()  # as hopeless, with no batch
        self._inherited = set(times_us)
        self._inherited_best_us = self.best_us

    def skip(self, solution_ids: Iterable[SolutionId]) -> None:
        """Sets the solutions that are not to be screened, replacing those of any earlier call."""
        self._skipped = set(solution_ids)

    def admit_only(self, admits: Callable[[SolutionId], bool]) -> None:
        """Stops counting the solutions that `admits` refuses.

        A solution that was dismissed as hopeless only because of them is timed after all.
        `admits` is asked as late as possible. Call this again when its answers change.
        """
        self._admits = admits
        self.best_us = math.inf
        for solution_id in ranked(self.times_us):
            if self._is_hopeless(self.times_us[solution_id]):
                break
            if not admits(solution_id):
                continue
            if self._was_dismissed(solution_id):
                self._record(solution_id, self._measure(solution_id, self.times_us[solution_id]))
            else:
                self.best_us = min(self.best_us, self.times_us[solution_id])

    def admitted(self) -> Iterator[SolutionId]:
        """Yields the admitted solutions that have a screening time, the fastest first."""
        return filter(self._admits, ranked(self.times_us))

    def screen_solution(
        self, solution_id: SolutionId, is_likely_contender: bool = False
    ) -> float | None:
        """Returns a solution's screening time, measuring it if need be, or None if it has none.

        A likely contender would get a batch after its single launch, so it gets the batch at once.
        """
        if (
            solution_id not in self.times_us
            and solution_id not in self._skipped
            and self._admits(solution_id)
        ):
            estimate_us = None
            if is_likely_contender and self.best_us < _SINGLE_LAUNCH_SUFFICES_US:
                estimate_us = self.best_us
            self._record(solution_id, self._measure(solution_id, estimate_us))
        return self.times_us.get(solution_id)

    def _record(self, solution_id: SolutionId, time_us: float | None) -> None:
        if time_us is not None:
            self.times_us[solution_id] = time_us
            self.best_us = min(self.best_us, time_us)
            self._on_time(solution_id, time_us)

    def _was_dismissed(self, solution_id: SolutionId) -> bool:
        """Says whether a solution's time comes only from a single launch that seemed hopeless."""
        if solution_id in self._inherited:
            # An inherited time does not say how it was taken, so that is inferred from its size.
            return self._is_hopeless(self.times_us[solution_id], self._inherited_best_us)
        return solution_id in self._dismissed

    def _is_hopeless(self, estimate_us: float, best_us: float | None = None) -> bool:
        """Says whether a time is too far behind `best_us`, or else the best so far, to win."""
        scatter_us = self._single_launch_overhead_us / 4
        return estimate_us > (best_us or self.best_us) * _HOPELESS_FACTOR + scatter_us

    def _measure(self, solution_id: SolutionId, estimate_us: float | None) -> float | None:
        """Takes a screening time. An estimate, if given, stands in for the first single launch."""
        self._dismissed.discard(solution_id)
        self._inherited.discard(solution_id)
        if self._batch_launches == 0:
            return self._calibrate(solution_id)
        if estimate_us is None:
            estimate_us = self._time_single_launch(solution_id)
            if estimate_us is None:
                return None
        if self._is_hopeless(estimate_us):
            is_near_miss = estimate_us - self._single_launch_overhead_us < self.best_us
            if is_near_miss and solution_id not in self.times_us:
                # It is the best after all if its code was out of the caches.
                again_us = self._time_single_launch(solution_id)
                if again_us:
                    estimate_us = min(estimate_us, again_us)
            if self._is_hopeless(estimate_us):
                self._dismissed.add(solution_id)
                return estimate_us
        if estimate_us > max(self.best_us, _LONG_LAUNCH_US):
            return estimate_us  # only a new best is timed again: too low, it would hide others
        if estimate_us > _SINGLE_LAUNCH_SUFFICES_US:
            # A batch would be this one launch again, at the price of a graph.
            again_us = self._time_single_launch(solution_id)
            if again_us and math.isclose(again_us, estimate_us, rel_tol=_SINGLE_LAUNCHES_AGREE):
                return min(again_us, estimate_us)
        return self._meter.time(solution_id, self._batch_launches)

    def _time_single_launch(self, solution_id: SolutionId) -> float | None:
        """Times one launch, and takes off what a single launch usually adds to a kernel's time."""
        time_us = self._meter.time_single_launch(solution_id)
        return None if time_us is None else time_us - self._single_launch_overhead_us

    def _calibrate(self, solution_id: SolutionId) -> float | None:
        """Times the first solution, which sets the batch length and a single launch's overhead."""
        time_us = self._meter.time(solution_id, 1)
        if time_us is None:
            return None
        self._batch_launches = launches_to_fill(_INTERVAL_US, time_us)
        if time_us > _LONG_LAUNCH_US:
            return time_us
        single_launches_us = sorted(
            self._meter.time_single_launch(solution_id) or 0.0 for _ in range(_CALIBRATION_LAUNCHES)
        )
        second_slowest_us = single_launches_us[-2]
        time_us = self._meter.time(solution_id, self._batch_launches)
        overhead_us = second_slowest_us - time_us if time_us else 0.0
        self._single_launch_overhead_us = max(_MIN_SINGLE_LAUNCH_OVERHEAD_US, overhead_us)
        return time_us


def ranked(times_us: Mapping[SolutionId, float]) -> list[SolutionId]:
    """Returns the solutions in the order of their times, the fastest first."""
    return sorted(times_us, key=times_us.__getitem__)


def contenders(
    times_us: Mapping[SolutionId, float],
    may_run: Callable[[SolutionId], bool],
    first_round: Round = USUAL[0],
) -> list[SolutionId]:
    """Returns the solutions so close to the best that one noisy sample cannot rule them out.

    The runner-up is always among them, however far behind it is.
    """
    chosen: list[SolutionId] = []
    for solution_id in ranked(times_us):
        if len(chosen) == first_round.places:
            break
        if len(chosen) > 1:
            limit_us = times_us[chosen[0]] * (1 + first_round.margin)
            if times_us[solution_id] > limit_us:
                break
        if may_run(solution_id):
            chosen.append(solution_id)
    return chosen
