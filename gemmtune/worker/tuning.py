"""The way of one shape through a worker: screen, race, check, audit, confirm."""

import random
import time
from collections.abc import Callable, Iterator
from itertools import chain, islice, zip_longest

from gemmtune.gemm import kernel_id
from gemmtune.ipc.messages import LowerBoundsFound, Tune
from gemmtune.journal.records import (
    TORCH_WORKSPACE_LIMITS_BYTES,
    AuditSummary,
    Default,
    Effort,
    Failed,
    Pick,
    Screened,
    SearchSummary,
    Tuned,
)
from gemmtune.search.explore import LEADERS, explore, front, leaders, lower_bounds_of
from gemmtune.search.race import THOROUGH, TIE, USUAL, Confirmation, confirm, race
from gemmtune.search.screen import Screen, contenders, ranked
from gemmtune.worker.aiter_timing import AITER, NotTimedError
from gemmtune.worker.checker import Checker
from gemmtune.worker.clock_meters import (
    BusyMeter,
    is_compute_bound,
    rested_meter,
    rested_tie,
    with_long_intervals,
)
from gemmtune.worker.launcher import Launcher
from gemmtune.worker.routed_support import RoutedSupport
from gemmtune.worker.torch_build import own_workspace_bytes, torch_build

_REPORT_INTERVAL_S = 0.1
_MIN_SURVIVING_LEADERS = 8

Admits = Callable[[int], bool]


def tune_shape(job: Tune, launcher: Launcher) -> Tuned | Failed:
    tuner = ShapeTuner(job, launcher)
    tuner.checker.check_default()
    return tuner.search()


class ShapeTuner:
    def __init__(self, job: Tune, launcher: Launcher) -> None:
        self._job, self._launcher, self._worker = job, launcher, launcher.worker
        self._began = self._reported = time.monotonic()
        self._rng = random.Random(str(job.shape))
        self._unreported: dict[int, float] = {}
        self._meter = rested_meter(launcher)
        self._busy_meter = BusyMeter(launcher)
        self._screen = Screen(
            self._meter, job.screened.get(launcher.worker.device, {}), self._note_look
        )
        self._rounds = THOROUGH if job.effort is Effort.EXHAUSTIVE else USUAL
        self._finalists: list[int] = []
        self._explored_front: list[int] | None = None  # None unless there is a search
        self._has_explored = self._is_timed_busy = False
        self.checker = Checker(launcher, job.audit)
        self.routed = RoutedSupport(launcher)

    def search(self) -> Tuned | Failed:
        job = self._job
        self._screen_solutions()
        chosen = self._choose(self._may_run, as_row=True)
        exact_size = chosen and self._exact_size_pick(chosen[0])
        if self._has_explored and job.effort is Effort.FULL and not job.hints.bracketed:
            self._worker.link.send(
                LowerBoundsFound(job.shape, lower_bounds_of(self._screen, job.hints))
            )
        if chosen:
            return self.result(*chosen, exact_size)
        return Failed(job.shape, self._why_nothing_won())

    def rank(self, solution_ids: list[int]) -> list[int]:
        """A few given solutions, the fastest first, without those that cannot run."""
        times_us = {
            i: time_us
            for i in solution_ids
            if (time_us := self._screen.screen_solution(i)) is not None
        }
        return (
            race(self._meter, ranked(times_us), min(times_us.values()), self._rng)
            if times_us
            else []
        )

    def pick(self, solution_id: int, time_us: float) -> Pick:
        return Pick(
            self._launcher.solution(solution_id),
            time_us,
            self._launcher.gemm.workspace_bytes(solution_id) or 0,
        )

    def result(
        self, winner: Pick, default_time_us: float | None, exact_size: Pick | None = None
    ) -> Tuned:
        job, launcher, checker = self._job, self._launcher, self.checker
        small_workspace = self._small_workspace_picks(exact_size or winner)
        slower_at = (
            checker.slower_at(winner.solution.index, winner.time_us)
            if job.times_padded_sizes
            else {}
        )
        also_safe = tuple(self._safe_picks_of_others(exact_size or winner))
        build, timing, why_untimed = torch_build(launcher), None, None
        try:
            timing = None if job.row_to_verify else AITER.time(launcher, winner, job.time_aiter)
        except NotTimedError as error:
            why_untimed = str(error)
        default = None
        if (solution_id := checker.default) is not None:
            launcher.note_quarantined([solution_id])
            needs, flaw = (
                launcher.gemm.workspace_bytes(solution_id),
                launcher.rejected.get(solution_id),
            )
            default = Default(launcher.solution(solution_id), default_time_us, needs, flaw)
        search = SearchSummary(
            job.effort,
            self._leaders(winner, exact_size),
            tuple(sorted(launcher.job_state.skipped)),
            len(launcher.gemm.space),
            len(self._screen.times_us),
            self._worker.backend.timing_method,
            round(time.monotonic() - self._began, 3),
            on_busy_gpu=self._is_timed_busy,
        )
        audit = AuditSummary(
            job.audit, checker.audit_left_out, round(checker.audit_s, 4), slower_at
        )
        parts = winner, default, small_workspace, search, audit, build, timing, why_untimed
        return Tuned(job.shape, self._worker.device, *parts, exact_size, also_safe)

    def _screen_solutions(self) -> None:
        space, earlier = self._launcher.gemm.space, self._job.earlier
        first = list(self._launcher.gemm.suggested)
        if earlier:
            first += earlier.search.leaders
            if skipped := set(earlier.search.quarantined):
                first += (
                    i for i in space if kernel_id(self._launcher.solution(i).kernel) in skipped
                )
        self._screen.admit_only(self._may_run)
        for solution_id in first:
            self._screen.screen_solution(solution_id)
        self._explore(self._may_run)

    def _explore(self, admits: Admits) -> None:
        job, earlier = self._job, self._job.earlier
        self._look_at_leaders_elsewhere(admits)
        if not (
            earlier
            and earlier.search.effort >= job.effort
            and sum(map(admits, earlier.search.leaders)) >= _MIN_SURVIVING_LEADERS
        ):
            rng = random.Random(str(job.shape))  # exploring again draws the same sample
            explore(self._screen, self._launcher.gemm.space, job.hints, job.effort, rng)
            self._has_explored = True
        self._explored_front = front(self._screen)

    def _look_at_leaders_elsewhere(self, admits: Admits) -> None:
        """Times from another GPU say which solutions to time again here, and nothing more."""
        seen, leading = set[int](), list[int]()
        for device, times_us in self._job.screened.items():
            if device != self._worker.device:
                leading += islice(filter(admits, ranked(times_us)), LEADERS)
                seen.update(times_us)
        self._screen.skip(seen.difference(leading))
        for solution_id in leading:
            self._screen.screen_solution(solution_id)

    def _may_run(self, solution_id: int) -> bool:
        self._launcher.note_quarantined([solution_id])
        return self._launcher.may_run(solution_id)

    def _choose(self, eligible: Admits, as_row: bool) -> tuple[Pick, float | None] | None:
        """The fastest safe solution, and the default's time.

        Each race that has no such winner rules a solution out, so the space bounds their number.
        """
        checker, routed, failed = self.checker, self.routed, set[int]()

        def admits(solution_id: int) -> bool:
            if solution_id in failed or not eligible(solution_id):
                return False
            return not as_row or routed.may_serve(solution_id)

        def may_win(solution_id: int) -> bool:
            if not admits(solution_id) or (as_row and not routed.serves(solution_id)):
                return False
            is_safe = checker.is_safe(solution_id, self._finalists)
            return is_safe and (not as_row or checker.serves_routed_sizes(solution_id))

        while field := self._contenders(admits):
            ranking = self._race(field)
            if as_row:
                self._finalists = ranking
            # Going on to the first that is safe spares a race for each of the others.
            safe = next(filter(may_win, ranking), None)
            if safe is None:
                failed.update(ranking or field)
            elif safe != ranking[0]:
                failed.update(ranking[: ranking.index(safe)])
            elif chosen := self._confirm(safe, may_win):
                return chosen
            else:
                failed.add(safe)
        default = checker.default
        return self._confirm(default, may_win) if default is not None and may_win(default) else None

    def _race(self, field: list[int]) -> list[int]:
        typical_us = self._screen.times_us[field[0]]
        if not is_compute_bound(self._launcher, typical_us):
            return race(self._meter, field, typical_us, self._rng, self._rounds)
        ranking = race(self._meter, field, typical_us, self._rng, with_long_intervals(self._rounds))
        return ranking and self._busy_meter.rerank(ranking, typical_us)

    def _times(self, winner: int, default: int | None) -> Confirmation | None:
        typical_us = self._screen.times_us.get(winner, self._screen.best_us)
        self._is_timed_busy = is_compute_bound(self._launcher, typical_us)
        if self._is_timed_busy:
            return self._busy_meter.confirm(winner, default, typical_us)
        return confirm(self._meter, winner, default, typical_us, tie=rested_tie(self._job.shape))

    def _contenders(self, admits: Admits) -> list[int]:
        """Whatever was passed over because of a solution that is now out gets its look first."""
        self._launcher.note_quarantined(self._screen.times_us)
        self._screen.admit_only(admits)
        if self._explored_front is not None and self._explored_front != front(self._screen):
            self._explore(admits)
        self._report_looks()
        return contenders(self._screen.times_us, admits, self._rounds[0])

    def _confirm(self, winner: int, may_win: Admits) -> tuple[Pick, float | None] | None:
        """A tie goes to the default, if that may win."""
        default = self.checker.safe_default(self._finalists)
        if (times := self._times(winner, default)) is None:
            return None
        if (
            default is not None
            and times.default_time_us
            and not times.beats_default
            and may_win(default)
        ):
            return self.pick(default, times.default_time_us), times.default_time_us
        return self.pick(winner, times.time_us), times.default_time_us

    def _exact_size_pick(self, winner: Pick) -> Pick | None:
        unsupported = self.routed.unsupported_at
        if not any(solution_id in unsupported for solution_id in self._contenders(self._may_run)):
            return None
        if (chosen := self._choose(self._may_run, as_row=False)) is None:
            return None
        pick = chosen[0]
        is_faster = pick.time_us < winner.time_us * (1 - TIE)
        return pick if is_faster and not self.routed.serves(pick.solution.index) else None

    def _safe_picks_of_others(self, own: Pick) -> Iterator[Pick]:
        for solution_id in self._job.others_picks:
            if solution_id != own.solution.index and self.checker.is_safe(
                solution_id, self._finalists
            ):
                times = confirm(
                    self._meter, solution_id, own.solution.index, own.time_us, briefly=True
                )
                if times and times.default_time_us:  # as a ratio, since `own` may be a busy time
                    yield self.pick(
                        solution_id, own.time_us * times.time_us / times.default_time_us
                    )

    def _small_workspace_picks(self, fastest: Pick) -> tuple[Pick, ...]:
        limits_bytes = {*TORCH_WORKSPACE_LIMITS_BYTES, own_workspace_bytes()}
        picks = [fastest]
        for limit_bytes in sorted(filter(None, limits_bytes), reverse=True):

            def fits(solution_id: int, limit_bytes: int = limit_bytes) -> bool:
                return (
                    self._may_run(solution_id)
                    and (self._launcher.gemm.workspace_bytes(solution_id) or 0) < limit_bytes
                )

            if picks[-1].workspace_bytes >= limit_bytes and (
                chosen := self._choose(fits, as_row=False)
            ):
                picks.append(chosen[0])
        return tuple(picks[1:])

    def _leaders(self, winner: Pick, exact_size: Pick | None) -> tuple[int, ...]:
        """In turn, those for the row and those for this size: a neighbour may need either."""

        def leading(admits: Admits, *first: int) -> tuple[int, ...]:
            self._screen.admit_only(admits)
            finalists = [solution_id for solution_id in first if admits(solution_id)]
            return leaders(self._screen, self._launcher.gemm.space, finalists)

        def may_serve(solution_id: int) -> bool:
            return self._may_run(solution_id) and self.routed.may_serve(solution_id)

        for_row = leading(may_serve, winner.solution.index, *self._finalists)
        if not self.routed.unsupported_at:
            return for_row
        for_size = leading(self._may_run, (exact_size or winner).solution.index)
        in_turn = dict.fromkeys(chain.from_iterable(zip_longest(for_row, for_size)))
        return tuple(solution_id for solution_id in in_turn if solution_id is not None)[:LEADERS]

    def _why_nothing_won(self) -> str:
        causes = []
        if rejected := list(self._launcher.rejected.values()):
            causes.append(f"{len(rejected)} were rejected, the last because {rejected[-1]}")
        if skipped := self._launcher.job_state.skipped:
            causes.append(f"{len(skipped)} of its kernels are in quarantine")
        if unsupported := self.routed.unsupported_at:
            sizes = f"the sizes that aiter pads to it, such as M={min(unsupported.values())}"
            if not causes:
                return f"no solution is supported at every one of {sizes}"
            causes.append(f"{len(unsupported)} are unsupported at one of {sizes}")
        return f"no correct solution ({'; '.join(causes) or 'the library launches none'})"

    def _note_look(self, solution_id: int, time_us: float) -> None:
        self._unreported[solution_id] = round(time_us, 3)
        if time.monotonic() - self._reported > _REPORT_INTERVAL_S:
            self._report_looks()

    def _report_looks(self) -> None:
        if self._unreported:
            self._worker.link.send(Screened(self._job.shape, self._worker.device, self._unreported))
        self._unreported, self._reported = {}, time.monotonic()
