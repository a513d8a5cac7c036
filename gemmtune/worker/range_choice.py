"""Chooses a solution for each token count of a span, one of aiter's padding steps at a time."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from random import Random

from gemmtune.backends.kernel_names import is_same_kernel
from gemmtune.consumers.aiter.padding import padded_size, serves_all_larger
from gemmtune.gemm import Solution
from gemmtune.ipc.messages import Tune
from gemmtune.journal.records import Effort, Timing
from gemmtune.search.explore import explore, leaders
from gemmtune.search.race import Meter, confirm, launches_to_fill
from gemmtune.search.screen import Screen
from gemmtune.search.sweep import Sweep
from gemmtune.sizes import Sizes, smallest_odd
from gemmtune.worker.clock_meters import rested_meter, rested_tie
from gemmtune.worker.launcher import Launcher
from gemmtune.worker.routed_support import RoutedSupport

_SUGGESTIONS, _ROW_LEADS, _FAMILY_MEMBERS = 3, 4, 12
_SEARCHED_GROUP, _HALVED_GROUP, _HALVED_BELOW_US = 4, 16, 300
_FORMER_WINNERS_A_ROW = 2
_JUMP = 1.06  # in a winner's time, from one end of its group to the other
_BRIEF_US, _GLANCE_SCATTER_US = 30, 0.5
_NEAR_ROW, _REACH_OF_A_ROW = 1.3, 2.2  # ratios of sizes, each with a tile of 16 added


@dataclass(frozen=True)
class Serving:
    solution_id: int
    unsafe_default: Solution | None = None  # that it stands in for


@dataclass
class Choice:
    sizes: Sizes = field(default_factory=Sizes)
    timings: list[Timing] = field(default_factory=list)


class RangeChooser:
    """A step falls into groups of sizes that share their default, which often depends on M % 8.

    A solution takes a group from its default only by beating it at both ends. At the upper one it
    may need another wave of tiles, and at the lower one its last tile overhangs most, which can
    make it slower than it is with more tokens. Where its time jumps in between, it may still beat
    a poor default, so the sizes from there on get a search of their own.
    """

    def __init__(self, job: Tune, launcher: Launcher, workspace_limit_bytes: int) -> None:
        self._job, self._launcher, self._limit_bytes = job, launcher, workspace_limit_bytes
        winners = (
            i for candidates in job.row_leaders.values() for i in candidates[:_FORMER_WINNERS_A_ROW]
        )
        self._sweep, self._rows = Sweep(job.hints.candidates, winners), sorted(job.row_leaders)
        self._has_explored = False
        self._winner: int | None = None  # of the last search, if it beat its default
        self._typical_us = 0.0
        self._choices: dict[Serving, Choice] = defaultdict(Choice)
        self.ruled_out: dict[int, Sizes] = defaultdict(Sizes)  # by index
        self.hopeless = Sizes()  # nothing may serve these
        if not any(_ratio(m, job.shape.m) <= _REACH_OF_A_ROW for m in self._rows):
            self._explore(launcher, launcher.may_run)
        self._sweep.add_first(
            solution_id
            for kernel in job.kernels_to_try_first
            for solution_id in launcher.gemm.space
            if is_same_kernel(kernel, launcher.solution(solution_id).kernel)
        )

    def choose(self, sizes: Sizes) -> dict[Serving, Choice]:
        """Each size is given a solution, has one ruled out, or joins `hopeless`. No checks."""
        self._choices = defaultdict(Choice)
        for _, step in groupby(sizes, key=self._step_of):
            by_default = self._launcher.sizes_by_default(step)
            groups = sorted(by_default.items(), key=lambda group: -len(group[1]))
            for place, (default, group) in enumerate(groups):
                if (
                    place == 0
                    or len(group) >= _SEARCHED_GROUP
                    or not self._is_usable(default, group)
                ):
                    self._search_group(default, group, uses_pool=place == 0)
                else:
                    self._offer_winner(default, group)
        return self._choices

    def _step_of(self, m: int) -> int:
        """It ends where aiter's does, or at a row."""
        if serves_all_larger(self._launcher.shape, m):
            return -m  # that row has more sizes to support than the others
        return min([padded_size(m), *self._rows[bisect_left(self._rows, m) :][:1]])

    def _search_group(self, default: int | None, sizes: list[int], uses_pool: bool) -> None:
        # Most sizes are no multiple of anything, and some kernels mind that.
        with closing(self._launcher.open_at(smallest_odd(sizes))) as at:
            admits, meter, tie = self._admits(at, sizes), rested_meter(at), rested_tie(at.shape)
            if not (rough_times_us := self._look(at, default, admits, uses_pool)):
                self.hopeless |= Sizes.of(sizes)
                return
            self._typical_us, self._winner = min(rough_times_us.values()), None
            default_us = None if default is None else rough_times_us.get(default)
            # A short kernel's glance is too rough to go by.
            is_tie = default_us and default_us * (1 - tie) < self._typical_us - _GLANCE_SCATTER_US
            winner = (
                default
                if is_tie and default is not None
                else self._sweep.winner(meter, rough_times_us)
            )
            self._sweep.add_first(self._launcher.gemm.space.get(winner, ())[:_FAMILY_MEMBERS])
            timing = self._contest(at, winner, default, sizes)
        if timing:
            self._winner = winner
            self._contest_upper_end(winner, default, sizes, timing)

    def _offer_winner(self, default: int | None, sizes: list[int]) -> None:
        assert default is not None
        if (winner := self._winner) is None or winner == default:
            self._assign(Serving(default), sizes, Timing(sizes[-1], self._typical_us))
            return
        with closing(self._launcher.open_at(sizes[0])) as at:
            timing = self._contest(at, winner, default, sizes)
        if timing:
            self._contest_upper_end(winner, default, sizes, timing)

    def _contest_upper_end(
        self, winner: int, default: int | None, sizes: list[int], lower: Timing
    ) -> None:
        timings = [lower]
        if sizes[-1] != lower.m:
            may_halve = len(sizes) >= _HALVED_GROUP and lower.time_us < _HALVED_BELOW_US
            with closing(self._launcher.open_at(sizes[-1])) as at:
                upper = self._contest(at, winner, default, [] if may_halve else sizes)
            if upper is None:
                for half in (sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :]) * may_halve:
                    self._search_group(default, half, uses_pool=False)
                return
            if len(sizes) >= _SEARCHED_GROUP and upper.time_us > lower.time_us * _JUMP:
                cut = self._place_of_jump(winner, sizes, lower, upper)
                self._contest_upper_end(winner, default, sizes[:cut], lower)
                self._search_group(default, sizes[cut:], uses_pool=True)
                return
            timings.append(upper)
        is_unsafe = default is not None and self._is_unsafe(default)
        unsafe = self._launcher.solution(default) if default is not None and is_unsafe else None
        self._assign(Serving(winner, unsafe), sizes, *timings)

    def _place_of_jump(
        self, solution_id: int, sizes: list[int], lower: Timing, upper: Timing
    ) -> int:
        def has_jumped(m: int) -> bool:
            with closing(self._launcher.open_at(m)) as at:
                time_us = self._time_us(rested_meter(at), solution_id)
            return time_us > (lower.time_us + upper.time_us) / 2

        return bisect_left(sizes, True, sizes.index(lower.m) + 1, len(sizes) - 1, key=has_jumped)

    def _contest(
        self, at: Launcher, winner: int, default: int | None, sizes: list[int]
    ) -> Timing | None:
        """The winner's time if it holds here. If not, `sizes` go to the default, if to any."""
        admits, meter, tie = self._admits(at, sizes), rested_meter(at), rested_tie(at.shape)
        rival = default if default is not None and admits(default) else None
        times = None
        if winner != rival and admits(winner):
            times = confirm(
                meter, winner, rival, self._typical_us, briefly=True, tie=tie, until_lost=True
            )
        if times and times.beats_default:
            return Timing(at.shape.m, times.time_us, times.default_time_us)
        if rival is None:
            self.ruled_out[winner] |= Sizes.of(sizes)
        elif sizes:
            time_us = (times and times.default_time_us) or self._time_us(meter, rival)
            self._assign(Serving(rival), sizes, Timing(at.shape.m, time_us, time_us))
        return None

    def _time_us(self, meter: Meter, solution_id: int) -> float:
        launches = launches_to_fill(_BRIEF_US, self._typical_us)
        return (
            meter.time(solution_id, launches)
            if launches > 1
            else meter.time_single_launch(solution_id)
        ) or self._typical_us

    def _look(
        self, at: Launcher, default: int | None, admits: Callable[[int], bool], uses_pool: bool
    ) -> dict[int, float]:
        m, meter = at.shape.m, rested_meter(at)
        place = bisect_left(self._rows, m)
        near = [r for r in self._rows[max(0, place - 1) : place + 1] if _ratio(r, m) <= _NEAR_ROW]
        likely = [] if default is None else [default]
        likely += (
            solution_id for row in near for solution_id in self._job.row_leaders[row][:_ROW_LEADS]
        )
        is_searched = any(padded_size(row) == padded_size(m) for row in near)
        likely += () if is_searched else at.gemm.suggested[:_SUGGESTIONS]
        rough_times_us = self._sweep.rough_times_us(
            meter, likely, admits, uses_pool and not is_searched
        )
        if not rough_times_us and not self._has_explored:
            self._explore(at, admits)
            rough_times_us = self._sweep.rough_times_us(meter, likely, admits, uses_pool=True)
        return rough_times_us

    def _assign(self, serving: Serving, sizes: list[int], *timings: Timing) -> None:
        choice = self._choices[serving]
        choice.sizes |= Sizes.of(sizes)
        choice.timings += timings

    def _is_usable(self, default: int | None, sizes: list[int]) -> bool:
        return default is not None and self._is_allowed(default, Sizes.of(sizes))

    def _explore(self, at: Launcher, admits: Callable[[int], bool]) -> None:
        """No row is near enough to say what is worth trying."""
        screen = Screen(rested_meter(at), {})
        screen.admit_only(admits)
        for solution_id in at.gemm.suggested:
            screen.screen_solution(solution_id)
        explore(screen, at.gemm.space, self._job.hints, Effort.FULL, Random(str(at.shape)))
        self._sweep.add_first(leaders(screen, at.gemm.space, ()))
        self._has_explored = at is not self._launcher

    def _admits(self, at: Launcher, sizes: list[int]) -> Callable[[int], bool]:
        wanted = Sizes.of(sizes)
        routed = RoutedSupport(at) if serves_all_larger(at.shape, at.shape.m) else None

        def admits(solution_id: int) -> bool:
            return (
                self._is_allowed(solution_id, wanted)
                and at.may_run(solution_id)
                and (at.gemm.workspace_bytes(solution_id) or 0) < self._limit_bytes
                and (routed is None or routed.may_serve(solution_id))
            )

        return admits

    def _is_allowed(self, solution_id: int, sizes: Sizes) -> bool:
        is_ruled_out = solution_id in self.ruled_out and self.ruled_out[solution_id] & sizes
        return not is_ruled_out and not self._is_unsafe(solution_id)

    def _is_unsafe(self, solution_id: int) -> bool:
        return solution_id in self._launcher.rejected or self._launcher.is_quarantined(solution_id)


def _ratio(m: int, other: int) -> float:
    return (max(m, other) + 16) / (min(m, other) + 16)
