"""Chooses a solution for each of a layer's token counts, one padding step at a time."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby

from gemmtune.backends.kernel_names import is_same_kernel
from gemmtune.choices import Timing
from gemmtune.gemm import Solution, SolutionId
from gemmtune.journal.codes import Effort
from gemmtune.search.explore import Hints, leaders
from gemmtune.search.race import Meter, confirm, launches_to_fill
from gemmtune.search.screen import Screen
from gemmtune.search.sweep import Sweep
from gemmtune.sizes import ServedSizes, Sizes, Steps, smallest_odd
from gemmtune.worker.clock_meters import rested_meter, rested_tie
from gemmtune.worker.exploring import explore_shape
from gemmtune.worker.launcher import Launcher
from gemmtune.worker.served_support import ServedSupport

_SUGGESTIONS, _ROW_LEADERS, _FAMILY_MEMBERS = 3, 4, 12
_SEARCHED_GROUP, _HALVED_GROUP, _HALVED_BELOW_US = 4, 16, 300
_FORMER_WINNERS_A_ROW = 2
_JUMP = 1.06  # in a winner's time, from one end of its group to the other
_BRIEF_US, _SINGLE_LAUNCH_SCATTER_US = 30, 0.5
_NEAR_ROW, _REACH_OF_A_ROW = 1.3, 2.2  # ratios of sizes, each with a tile of 16 added


@dataclass(frozen=True)
class RangeSettings:
    """What the supervisor knows that helps or binds the choice of a layer's ranges."""

    steps: Steps
    # The sizes whose entry a consumer also uses for larger ones, each with all that it serves.
    served_beyond: Mapping[int, ServedSizes] = field(default_factory=dict)
    hints: Hints = field(default_factory=Hints)
    row_leaders: Mapping[int, tuple[SolutionId, ...]] = field(default_factory=dict)  # by their M
    kernels_to_try_first: tuple[str, ...] = ()  # by name, perhaps that of another library build


@dataclass(frozen=True)
class Candidate:
    """A solution that is proposed for some sizes, and has yet to be checked."""

    solution_id: SolutionId
    unsafe_default: Solution | None = None  # that it stands in for


@dataclass
class Assignment:
    """The sizes that one candidate is proposed for, with its times at some of them."""

    sizes: Sizes = field(default_factory=Sizes)
    timings: list[Timing] = field(default_factory=list)


class RangeChooser:
    """Proposes a solution for each size, one step at a time.

    A step falls into groups of sizes that share their default, which often depends on M % 8.
    A solution takes a group from its default only by beating it at both ends. At the upper one it
    may need another wave of tiles, and at the lower one its last tile overhangs most, which can
    make it slower than it is with more tokens. Where its time jumps in between, it may still beat
    a poor default, so the sizes from there on get a search of their own.
    """

    def __init__(
        self, settings: RangeSettings, launcher: Launcher, workspace_limit_bytes: int
    ) -> None:
        self._settings, self._launcher = settings, launcher
        self._limit_bytes = workspace_limit_bytes
        winners = (
            i
            for candidates in settings.row_leaders.values()
            for i in candidates[:_FORMER_WINNERS_A_ROW]
        )
        self._sweep, self._rows = (
            Sweep(settings.hints.candidates, winners),
            sorted(settings.row_leaders),
        )
        self._has_explored = False
        self._winner: SolutionId | None = None  # of the last search, if it beat its default
        self._typical_us = 0.0
        self._assignments: dict[Candidate, Assignment] = defaultdict(Assignment)
        self.ruled_out: dict[SolutionId, Sizes] = defaultdict(Sizes)
        self.hopeless = Sizes()  # nothing may serve these
        if not any(_ratio(m, launcher.tokens) <= _REACH_OF_A_ROW for m in self._rows):
            self._explore(launcher, launcher.may_run)
        self._sweep.add_first(
            solution_id
            for kernel in settings.kernels_to_try_first
            for solution_id in launcher.gemm.space
            if is_same_kernel(kernel, launcher.solution(solution_id).kernel)
        )

    def choose(self, sizes: Sizes) -> dict[Candidate, Assignment]:
        """Gives each size a candidate, rules one out for it, or calls it hopeless. Nothing is
        checked.
        """
        self._assignments = defaultdict(Assignment)
        for _, step in groupby(sizes, key=self._step_of):
            by_default = self._launcher.sizes_by_default(step)
            groups = sorted(by_default.items(), key=lambda group: -len(group[1]))
            for place, (default, group) in enumerate(groups):
                if (
                    place == 0
                    or len(group) >= _SEARCHED_GROUP
                    or self._launcher.compiled  # vLLM's defaults seldom change within a step
                    or not self._is_usable(default, group)
                ):
                    self._search_group(default, group, uses_pool=place == 0)
                else:
                    self._offer_winner(default, group)
        return self._assignments

    def _step_of(self, m: int) -> tuple[int, int]:
        """Returns what the sizes of one step share.

        A step ends where a consumer's does, or at a row.
        """
        if m in self._settings.served_beyond:
            return -1, m  # its entry has more sizes to support than the others
        return self._settings.steps.number_of(m), bisect_left(self._rows, m)

    def _search_group(self, default: SolutionId | None, sizes: list[int], uses_pool: bool) -> None:
        # Most sizes are no multiple of anything, and some kernels mind that.
        with closing(self._launcher.open_at(smallest_odd(sizes))) as at:
            admits, meter, tie = self._admits(at, sizes), rested_meter(at), rested_tie(at.shape)
            if not (rough_times_us := self._rough_times_us(at, default, admits, uses_pool)):
                self.hopeless |= Sizes.of(sizes)
                return
            self._typical_us, self._winner = min(rough_times_us.values()), None
            default_us = None if default is None else rough_times_us.get(default)
            # A short kernel's single launch is too rough to go by.
            is_tie = (
                default_us and default_us * (1 - tie) < self._typical_us - _SINGLE_LAUNCH_SCATTER_US
            )
            winner = (
                default
                if is_tie and default is not None
                else self._sweep.winner(meter, rough_times_us)
            )
            if not at.compiled:  # or each would wait for the compiler
                self._sweep.add_first(self._launcher.gemm.space.get(winner, ())[:_FAMILY_MEMBERS])
            timing = self._contest(at, winner, default, sizes)
        if timing:
            self._winner = winner
            self._contest_upper_end(winner, default, sizes, timing)

    def _offer_winner(self, default: SolutionId | None, sizes: list[int]) -> None:
        """Lets the last winner contest a small group, which is not worth a search of its own."""
        assert default is not None
        if (winner := self._winner) is None or winner == default:
            self._assign(Candidate(default), sizes, Timing(sizes[-1], self._typical_us))
            return
        with closing(self._launcher.open_at(sizes[0])) as at:
            timing = self._contest(at, winner, default, sizes)
        if timing:
            self._contest_upper_end(winner, default, sizes, timing)

    def _contest_upper_end(
        self, winner: SolutionId, default: SolutionId | None, sizes: list[int], lower: Timing
    ) -> None:
        timings = [lower]
        if sizes[-1] != lower.tokens:
            # Halving costs two more searches, so slow kernels go without. Routed experts are slow
            # but get them, since their best tile often changes within a step.
            is_worth_halving = lower.time_us < _HALVED_BELOW_US or bool(
                self._launcher.shape.experts
            )
            may_halve = len(sizes) >= _HALVED_GROUP and is_worth_halving
            with closing(self._launcher.open_at(sizes[-1])) as at:
                upper = self._contest(at, winner, default, [] if may_halve else sizes)
            if upper is None:
                if may_halve:
                    for half in (sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :]):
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
        self._assign(Candidate(winner, unsafe), sizes, *timings)

    def _place_of_jump(
        self, solution_id: SolutionId, sizes: list[int], lower: Timing, upper: Timing
    ) -> int:
        """Finds by bisection the first of the sizes at which the solution has become slower."""

        def has_jumped(m: int) -> bool:
            with closing(self._launcher.open_at(m)) as at:
                time_us = self._time_us(rested_meter(at), solution_id)
            return time_us > (lower.time_us + upper.time_us) / 2

        return bisect_left(
            sizes, True, sizes.index(lower.tokens) + 1, len(sizes) - 1, key=has_jumped
        )

    def _contest(
        self, at: Launcher, winner: SolutionId, default: SolutionId | None, sizes: list[int]
    ) -> Timing | None:
        """Returns the winner's time if it beats the default here.

        If not, the default gets `sizes`.
        """
        admits, meter, tie = self._admits(at, sizes), rested_meter(at), rested_tie(at.shape)
        rival = default if default is not None and admits(default) else None
        times = None
        if winner != rival and admits(winner):
            times = confirm(
                meter, winner, rival, self._typical_us, briefly=True, tie=tie, until_lost=True
            )
        if times and times.beats_default:
            return Timing(at.tokens, times.time_us, times.default_time_us)
        if rival is None:
            self.ruled_out[winner] |= Sizes.of(sizes)
        elif sizes:
            time_us = times.default_time_us if times else None
            time_us = time_us or self._time_us(meter, rival)
            self._assign(Candidate(rival), sizes, Timing(at.tokens, time_us, time_us))
        return None

    def _time_us(self, meter: Meter, solution_id: SolutionId) -> float:
        launches = launches_to_fill(_BRIEF_US, self._typical_us)
        return (
            meter.time(solution_id, launches)
            if launches > 1
            else meter.time_single_launch(solution_id)
        ) or self._typical_us

    def _rough_times_us(
        self,
        at: Launcher,
        default: SolutionId | None,
        admits: Callable[[SolutionId], bool],
        uses_pool: bool,
    ) -> dict[SolutionId, float]:
        """Times single launches of the likely winners at one size, and returns them, the least
        first.
        """
        m, meter = at.tokens, rested_meter(at)
        place = bisect_left(self._rows, m)
        near = [r for r in self._rows[max(0, place - 1) : place + 1] if _ratio(r, m) <= _NEAR_ROW]
        likely = [] if default is None else [default]
        likely += (
            solution_id
            for row in near
            for solution_id in self._settings.row_leaders[row][:_ROW_LEADERS]
        )
        steps = self._settings.steps
        is_searched = any(steps.number_of(row) == steps.number_of(m) for row in near)
        if not is_searched:
            likely += at.gemm.suggested[:_SUGGESTIONS]
        rough_times_us = self._sweep.rough_times_us(
            meter, likely, admits, uses_pool and not is_searched
        )
        if not rough_times_us and not self._has_explored:
            self._explore(at, admits)
            rough_times_us = self._sweep.rough_times_us(meter, likely, admits, uses_pool=True)
        return rough_times_us

    def _assign(self, candidate: Candidate, sizes: list[int], *timings: Timing) -> None:
        assignment = self._assignments[candidate]
        assignment.sizes |= Sizes.of(sizes)
        assignment.timings += timings

    def _is_usable(self, default: SolutionId | None, sizes: list[int]) -> bool:
        return default is not None and self._is_allowed(default, Sizes.of(sizes))

    def _explore(self, at: Launcher, admits: Callable[[SolutionId], bool]) -> None:
        """Searches the whole space, for a size with no row near enough to suggest solutions."""
        screen = Screen(rested_meter(at), {})
        screen.admit_only(admits)
        for solution_id in at.gemm.suggested:
            screen.screen_solution(solution_id)
        explore_shape(at, screen, self._settings.hints, Effort.FULL)
        self._sweep.add_first(leaders(screen, at.gemm.space, ()))
        self._has_explored = at is not self._launcher

    def _admits(self, at: Launcher, sizes: list[int]) -> Callable[[SolutionId], bool]:
        wanted = Sizes.of(sizes)
        served = self._settings.served_beyond.get(at.tokens)
        support = ServedSupport(at, served) if served else None

        def admits(solution_id: SolutionId) -> bool:
            return (
                self._is_allowed(solution_id, wanted)
                and at.may_run(solution_id)
                and (at.gemm.workspace_bytes(solution_id) or 0) < self._limit_bytes
                and (support is None or support.may_serve(solution_id))
            )

        return admits

    def _is_allowed(self, solution_id: SolutionId, sizes: Sizes) -> bool:
        is_ruled_out = solution_id in self.ruled_out and self.ruled_out[solution_id] & sizes
        return not is_ruled_out and not self._is_unsafe(solution_id)

    def _is_unsafe(self, solution_id: SolutionId) -> bool:
        return self._launcher.verdict_against(solution_id) is not None


def _ratio(m: int, other: int) -> float:
    return (max(m, other) + 16) / (min(m, other) + 16)
