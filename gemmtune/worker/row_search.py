"""Searches one shape for its row: it screens, races, checks, audits and confirms solutions."""

import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain, islice, zip_longest

from gemmtune.gemm import Device, SolutionId
from gemmtune.ipc.messages import LowerBoundsFound
from gemmtune.journal.codes import Effort
from gemmtune.journal.records import (
    TORCH_WORKSPACE_LIMITS_BYTES,
    AiterTiming,
    AuditSummary,
    Default,
    Failed,
    Pick,
    Screened,
    SearchSummary,
    Tuned,
)
from gemmtune.proofs import RowCalls, SolutionAtSizes
from gemmtune.search.explore import LEADERS, Hints, front, leaders, lower_bounds_of
from gemmtune.search.race import THOROUGH, TIE, USUAL, Confirmation, confirm, race
from gemmtune.search.screen import Screen, contenders, ranked
from gemmtune.sizes import Runs, ServedSizes, runs_without
from gemmtune.verdicts import VerdictKind
from gemmtune.worker.checker import Checker
from gemmtune.worker.clock_meters import (
    BusyMeter,
    is_compute_bound,
    rested_meter,
    rested_tie,
    with_long_intervals,
)
from gemmtune.worker.exploring import explore_shape, start_compiling_first
from gemmtune.worker.launcher import Launcher
from gemmtune.worker.prover import Prover, estimated_s
from gemmtune.worker.served_support import ServedSupport
from gemmtune.worker.torch_build import own_workspace_bytes, torch_build

_REPORT_INTERVAL_S = 0.1
_MIN_SURVIVING_LEADERS = 8
_COMPILED_FINALISTS = 2  # that are recommended to neighbours
_LONG_PROOF_S = 0.5

Admits = Callable[[SolutionId], bool]


class AiterComparison(Enum):
    """Says whether a row's winner is timed against what an installed aiter runs for it."""

    NOT_APPLICABLE = auto()
    WANTED = auto()
    TURNED_OFF = auto()


@dataclass(frozen=True)
class SearchSettings:
    """What the supervisor knows that helps or binds the search for one shape's row."""

    effort: Effort = Effort.FULL
    hints: Hints = field(default_factory=Hints)
    screened: Mapping[Device, Mapping[SolutionId, float]] = field(default_factory=dict)  # earlier
    earlier: SearchSummary | None = None  # of a result whose winner must be chosen again
    served: ServedSizes = field(default_factory=ServedSizes)
    times_served_sizes: bool = True  # needless where coverage follows
    others_picks: tuple[SolutionId, ...] = ()  # of shapes that share its key, to be audited too
    aiter: AiterComparison = AiterComparison.NOT_APPLICABLE
    calls: RowCalls = field(default_factory=RowCalls)  # at which its picks need proof
    may_leave_long_proof: bool = False  # to a job of its own, which a budget need not wait for


class RowSearch:
    """The search of one shape, from the first screening time to the finished result."""

    def __init__(self, settings: SearchSettings, launcher: Launcher, audit: bool) -> None:
        self._settings, self._launcher, self._worker = settings, launcher, launcher.worker
        self._shape, self._wants_audit = launcher.shape, audit
        self._began = self._reported = time.monotonic()
        self._rng = random.Random(str(self._shape))
        self._unreported: dict[SolutionId, float] = {}
        self._meter = rested_meter(launcher)
        self._busy_meter = BusyMeter(launcher)
        self._screen = Screen(
            self._meter, settings.screened.get(launcher.worker.device, {}), self._note_time
        )
        self._rounds = THOROUGH if settings.effort is Effort.EXHAUSTIVE else USUAL
        self._finalists: list[SolutionId] = []
        self._explored_front: list[SolutionId] | None = None  # None unless there is a search
        self._has_explored = self._is_timed_busy = False
        self.checker = Checker(launcher, audit, settings.served)
        self.support = ServedSupport(launcher, settings.served)

    def run(self) -> Tuned | Failed:
        settings = self._settings
        start_compiling_first(self._launcher, settings.hints)
        self.checker.check_default()
        self._screen_solutions()
        chosen = self._choose(self._may_run, as_row=True)
        exact_size = self._exact_size_pick(chosen[0]) if chosen else None
        has_bounds = self._has_explored and not (
            settings.hints.bracketed or self._launcher.compiled
        )
        if has_bounds and settings.effort is Effort.FULL:
            self._worker.link.send(
                LowerBoundsFound(self._shape, lower_bounds_of(self._screen, settings.hints))
            )
        if chosen:
            result = self.result(*chosen, exact_size)
            self.prove(result)
            return result
        return Failed(self._shape, self._why_nothing_won())

    def rank(self, solution_ids: list[SolutionId]) -> list[SolutionId]:
        """Ranks a few given solutions, the fastest first, without those that cannot run."""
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

    def pick(self, solution_id: SolutionId, time_us: float) -> Pick:
        return Pick(
            self._launcher.solution(solution_id),
            time_us,
            self._launcher.gemm.workspace_bytes(solution_id) or 0,
        )

    def result(
        self, winner: Pick, default_time_us: float | None, exact_size: Pick | None = None
    ) -> Tuned:
        """Completes the result for a winner, with the picks that other consumers need."""
        launcher, checker = self._launcher, self.checker
        small_workspace = self._small_workspace_picks(exact_size or winner)
        slower_at = {}
        if self._settings.times_served_sizes:
            slower_at = checker.slower_at(winner.solution.index, winner.time_us)
        also_safe = tuple(self._safe_picks_of_others(exact_size or winner))
        build = torch_build(launcher)
        aiter_timing, why_aiter_untimed = self._time_aiter(winner)
        default = self._default(default_time_us)
        search = SearchSummary(
            effort=self._settings.effort,
            leaders=self._leaders(winner, exact_size),
            skipped=tuple(sorted(launcher.job_state.skipped)),
            solutions=len(launcher.gemm.space),
            solutions_timed=len(self._screen.times_us),
            timing_method=launcher.backend.timing_method,
            duration_s=round(time.monotonic() - self._began, 3),
            on_busy_gpu=self._is_timed_busy,
        )
        audit = AuditSummary(
            self._wants_audit, checker.audit_left_out, round(checker.audit_s, 4), slower_at
        )
        return Tuned(
            self._shape,
            self._worker.device,
            winner=winner,
            default=default,
            small_workspace=small_workspace,
            search=search,
            audit=audit,
            torch=build,
            aiter=aiter_timing,
            why_aiter_untimed=why_aiter_untimed,
            exact_size=exact_size,
            also_safe=also_safe,
        )

    def prove(self, result: Tuned) -> Runs:
        """Proves the picks at the other calls that they will serve.

        It returns the token counts of the shape's own layer at which the winner did not pass.
        """
        row, layer, wanted = result.as_row(), self._launcher.layer, []
        for choice in row.distinct_choices():
            for each, runs in self._settings.calls.of(is_winner=choice is row.winner).items():
                if left := runs_without(runs, choice.runs) if each == layer else runs:
                    wanted.append(SolutionAtSizes(each, choice.solution, left))
        if self._settings.may_leave_long_proof and estimated_s(wanted) > _LONG_PROOF_S:
            return ()
        with closing(Prover(self._launcher, self._wants_audit)) as prover:
            passed = prover.prove_all(wanted)
        for each_wanted, runs in passed.items():
            if (each_wanted.layer, each_wanted.solution) == (layer, result.solution):
                return runs_without(each_wanted.runs, runs)
        return ()

    def _time_aiter(self, winner: Pick) -> tuple[AiterTiming | None, str | None]:
        """Returns the times of the winner and of aiter's choice, or else why there are none."""
        from gemmtune.worker.aiter_timing import AITER, NotTimedError  # imports torch

        comparison = self._settings.aiter
        if comparison is AiterComparison.NOT_APPLICABLE:
            return None, None
        try:
            return AITER.time(self._launcher, winner, comparison is AiterComparison.WANTED), None
        except NotTimedError as error:
            return None, str(error)

    def _default(self, time_us: float | None) -> Default | None:
        launcher, default = self._launcher, self.checker.default
        if default is None:
            return None
        launcher.note_skipped([default])
        verdict, flaw = launcher.verdict_against(default), None
        if verdict and verdict.kind not in (VerdictKind.FAULTED, VerdictKind.HUNG):
            flaw = verdict.reason
        needs_bytes = launcher.gemm.workspace_bytes(default)
        return Default(launcher.solution(default), time_us, needs_bytes, flaw)

    def _screen_solutions(self) -> None:
        first = list(self._launcher.gemm.suggested)
        if earlier := self._settings.earlier:
            first += earlier.leaders
            first += self._launcher.solutions_of_kernels(earlier.skipped)
        self._screen.admit_only(self._may_run)
        self._launcher.start_compiling(first, [self._launcher.tokens])
        for solution_id in first:
            self._screen.screen_solution(solution_id)
        self._explore(self._may_run)

    def _explore(self, admits: Admits) -> None:
        settings, earlier = self._settings, self._settings.earlier
        self._screen_leaders_of_other_gpus(admits)
        if not (
            earlier
            and earlier.effort >= settings.effort
            and sum(map(admits, earlier.leaders)) >= _MIN_SURVIVING_LEADERS
        ):
            hints = settings.hints.after_verdicts(lambda i: bool(self._launcher.verdict_against(i)))
            explore_shape(self._launcher, self._screen, hints, settings.effort)
            self._has_explored = True
        self._explored_front = front(self._screen)

    def _screen_leaders_of_other_gpus(self, admits: Admits) -> None:
        """Times again the solutions that led on another GPU. Those times say nothing more here."""
        seen, leading = set[SolutionId](), list[SolutionId]()
        for device, times_us in self._settings.screened.items():
            if device != self._worker.device:
                leading += islice(filter(admits, ranked(times_us)), LEADERS)
                seen.update(times_us)
        self._screen.skip(seen.difference(leading))
        for solution_id in leading:
            self._screen.screen_solution(solution_id)

    def _may_run(self, solution_id: SolutionId) -> bool:
        self._launcher.note_skipped([solution_id])
        return self._launcher.may_run(solution_id)

    def _choose(self, eligible: Admits, as_row: bool) -> tuple[Pick, float | None] | None:
        """Returns the fastest safe solution that is eligible, and the default's time.

        Each race that has no such winner rules a solution out, so the space bounds their number.
        """
        checker, support, failed = self.checker, self.support, set[SolutionId]()

        def admits(solution_id: SolutionId) -> bool:
            if solution_id in failed or not eligible(solution_id):
                return False
            return not as_row or support.may_serve(solution_id)

        def may_win(solution_id: SolutionId) -> bool:
            if not admits(solution_id) or (as_row and not support.serves(solution_id)):
                return False
            is_safe = checker.is_safe(solution_id, self._finalists)
            return is_safe and (not as_row or checker.is_safe_at_served_sizes(solution_id))

        while entrants := self._contenders(admits):
            ranking = self._race(entrants)
            if as_row:
                self._finalists = ranking
            # Going on to the first that is safe spares a race for each of the others.
            safe = next(filter(may_win, ranking), None)
            if safe is None:
                failed.update(ranking or entrants)
            elif safe != ranking[0]:
                failed.update(ranking[: ranking.index(safe)])
            elif chosen := self._confirm(safe, may_win):
                return chosen
            else:
                failed.add(safe)
        default = checker.default
        return self._confirm(default, may_win) if default is not None and may_win(default) else None

    def _race(self, entrants: list[SolutionId]) -> list[SolutionId]:
        typical_us = self._screen.times_us[entrants[0]]
        if not is_compute_bound(self._launcher, typical_us):
            return race(self._meter, entrants, typical_us, self._rng, self._rounds)
        ranking = race(
            self._meter, entrants, typical_us, self._rng, with_long_intervals(self._rounds)
        )
        return self._busy_meter.rerank(ranking, typical_us) if ranking else []

    def _times(self, winner: SolutionId, default: SolutionId | None) -> Confirmation | None:
        typical_us = self._screen.times_us.get(winner, self._screen.best_us)
        self._is_timed_busy = is_compute_bound(self._launcher, typical_us)
        if self._is_timed_busy:
            return self._busy_meter.confirm(winner, default, typical_us)
        return confirm(self._meter, winner, default, typical_us, tie=rested_tie(self._shape))

    def _contenders(self, admits: Admits) -> list[SolutionId]:
        """Returns the solutions that enter the race.

        Whatever was skipped because of a solution that is now out is screened first.
        """
        self._launcher.note_skipped(self._screen.times_us)
        self._screen.admit_only(admits)
        if self._explored_front is not None and self._explored_front != front(self._screen):
            self._explore(admits)
        self._report_times()
        return contenders(self._screen.times_us, admits, self._rounds[0])

    def _confirm(self, winner: SolutionId, may_win: Admits) -> tuple[Pick, float | None] | None:
        """Times the winner afresh against the default.

        A tie goes to the default, if that may win.
        """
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
        """Returns a faster solution that is unsupported at a served size, if there is one."""
        unsupported = self.support.unsupported_at
        if not any(solution_id in unsupported for solution_id in self._contenders(self._may_run)):
            return None
        if (chosen := self._choose(self._may_run, as_row=False)) is None:
            return None
        pick = chosen[0]
        is_faster = pick.time_us < winner.time_us * (1 - TIE)
        return pick if is_faster and not self.support.serves(pick.solution.index) else None

    def _safe_picks_of_others(self, own: Pick) -> Iterator[Pick]:
        """Yields those picks of the shapes that share this one's key which are safe here too."""
        for solution_id in self._settings.others_picks:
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
        """Returns the best solution under each limit of torch's that the fastest one exceeds."""
        limits_bytes = {*TORCH_WORKSPACE_LIMITS_BYTES, own_workspace_bytes()}
        picks = [fastest]
        for limit_bytes in sorted(filter(None, limits_bytes), reverse=True):

            def fits(solution_id: SolutionId, limit_bytes: int = limit_bytes) -> bool:
                return (
                    self._may_run(solution_id)
                    and (self._launcher.gemm.workspace_bytes(solution_id) or 0) < limit_bytes
                )

            if picks[-1].workspace_bytes >= limit_bytes and (
                chosen := self._choose(fits, as_row=False)
            ):
                picks.append(chosen[0])
        return tuple(picks[1:])

    def _leaders(self, winner: Pick, exact_size: Pick | None) -> tuple[SolutionId, ...]:
        """Returns the leaders for the row and for this very size, in turns. Neighbours may need
        both.
        """

        def leading(admits: Admits, *first: SolutionId) -> tuple[SolutionId, ...]:
            self._screen.admit_only(admits)
            finalists = [solution_id for solution_id in first if admits(solution_id)]
            if self._launcher.compiled:  # the others mostly differ from these in their group alone
                finalists = list(dict.fromkeys(finalists))[:_COMPILED_FINALISTS]
            return leaders(self._screen, self._launcher.gemm.space, finalists)

        def may_serve(solution_id: SolutionId) -> bool:
            return self._may_run(solution_id) and self.support.may_serve(solution_id)

        for_row = leading(may_serve, winner.solution.index, *self._finalists)
        if not self.support.unsupported_at:
            return for_row
        for_size = leading(self._may_run, (exact_size or winner).solution.index)
        in_turn = dict.fromkeys(chain.from_iterable(zip_longest(for_row, for_size)))
        return tuple(solution_id for solution_id in in_turn if solution_id is not None)[:LEADERS]

    def _why_nothing_won(self) -> str:
        causes = []
        launcher = self._launcher
        verdicts = filter(None, map(launcher.verdict_against, launcher.gemm.space))
        by_kernel = {verdict.kernel: verdict for verdict in verdicts}
        faulty = (VerdictKind.FAULTED, VerdictKind.HUNG)
        rejected = [each.reason for each in by_kernel.values() if each.kind not in faulty]
        if rejected:
            causes.append(f"{len(rejected)} were rejected, the last because {rejected[-1]}")
        if quarantined := len(by_kernel) - len(rejected):
            causes.append(f"{quarantined} of its kernels are in quarantine")
        if launcher.compiled and (why := launcher.compiled.why_unsupported(self.checker.default)):
            causes.append(f"vLLM's own settings cannot run: {why}")
        if unsupported := self.support.unsupported_at:
            sizes = f"the sizes that aiter pads to it, such as M={min(unsupported.values())}"
            if not causes:
                return f"no solution is supported at every one of {sizes}"
            causes.append(f"{len(unsupported)} are unsupported at one of {sizes}")
        return f"no correct solution ({'; '.join(causes) or 'the library launches none'})"

    def _note_time(self, solution_id: SolutionId, time_us: float) -> None:
        self._unreported[solution_id] = round(time_us, 3)
        if time.monotonic() - self._reported > _REPORT_INTERVAL_S:
            self._report_times()

    def _report_times(self) -> None:
        if self._unreported:
            times_us = tuple(self._unreported.items())
            self._worker.link.send(Screened(self._shape, self._worker.device, times_us))
        self._unreported, self._reported = {}, time.monotonic()
