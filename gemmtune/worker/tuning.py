"""The way of one shape through a worker: screen, race, check, audit, confirm."""

import random
import time
from collections.abc import Callable, Iterator

from gemmtune.gemm import kernel_id
from gemmtune.ipc.messages import Surveyed, Tune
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
from gemmtune.search.explore import LEADERS, explore, leaders, survey
from gemmtune.search.race import confirm, race
from gemmtune.search.screen import Screen, contenders, ranked
from gemmtune.worker.aiter_timing import AITER, NotTimedError
from gemmtune.worker.checker import Checker
from gemmtune.worker.launcher import Launcher
from gemmtune.worker.torch_build import torch_build

MAX_REJECTIONS = 20
_REPORT_INTERVAL_S = 0.1
_MIN_SURVIVING_LEADERS = 8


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
        self._screen = Screen(
            launcher, job.screened.get(launcher.worker.device, {}), self._note_look
        )
        self._finalists: list[int] = []
        self.checker = Checker(launcher, job.audit)

    def search(self) -> Tuned | Failed:
        self._screen_solutions()
        self._report_looks()
        if chosen := self._choose(self._launcher.may_run, as_row=True):
            return self.result(*chosen)
        return Failed(self._job.shape, self._why_nothing_won())

    def rank(self, indices: list[int]) -> list[int]:
        """A few given solutions, the fastest first, without those that cannot run."""
        times_us = {i: time_us for i in indices if (time_us := self._screen.look(i)) is not None}
        return (
            race(self._launcher, ranked(times_us), min(times_us.values()), self._rng)
            if times_us
            else []
        )

    def pick(self, index: int, time_us: float) -> Pick:
        return Pick(
            self._launcher.solution(index), time_us, self._launcher.gemm.workspace_bytes(index) or 0
        )

    def result(self, winner: Pick, default_time_us: float | None) -> Tuned:
        job, launcher, checker = self._job, self._launcher, self.checker
        small_workspace = self._small_workspace_picks(winner)
        slower_at = checker.slower_at(winner.solution.index, winner.time_us)
        build, timing, why_untimed = torch_build(launcher), None, None
        try:
            timing = None if job.row_to_verify else AITER.time(launcher, winner, job.time_aiter)
        except NotTimedError as error:
            why_untimed = str(error)
        default = None
        if (index := checker.default) is not None:
            launcher.note_quarantined([index])
            needs, flaw = launcher.gemm.workspace_bytes(index), launcher.rejected.get(index)
            default = Default(launcher.solution(index), default_time_us, needs, flaw)
        search = SearchSummary(
            job.effort,
            leaders(self._screen, launcher.gemm.space, [winner.solution.index, *self._finalists]),
            tuple(sorted(launcher.job_state.skipped)),
            len(launcher.gemm.space),
            len(self._screen.times_us),
            self._worker.backend.timing_method,
            round(time.monotonic() - self._began, 3),
        )
        audit = AuditSummary(
            job.audit, checker.audit_left_out, round(checker.audit_s, 4), slower_at
        )
        parts = winner, default, small_workspace, search, audit, build, timing, why_untimed
        return Tuned(job.shape, self._worker.device, *parts)

    def _screen_solutions(self) -> None:
        job, space, earlier = self._job, self._launcher.gemm.space, self._job.earlier
        first = list(self._launcher.gemm.suggested)
        # Times from another GPU say which solutions to time again here, and nothing more.
        seen_elsewhere: set[int] = set()
        for device, times_us in job.screened.items():
            if device != self._worker.device:
                first += ranked(times_us)[:LEADERS]
                seen_elsewhere.update(times_us)
        if earlier:
            first += earlier.search.leaders
            if skipped := set(earlier.search.quarantined):
                first += (
                    i for i in space if kernel_id(self._launcher.solution(i).kernel) in skipped
                )
        for index in first:
            self._screen.look(index)
        if earlier and earlier.search.effort >= job.effort:
            survivors = sum(map(self._launcher.may_run, earlier.search.leaders))
            if survivors >= _MIN_SURVIVING_LEADERS:
                return
        self._screen.skip(seen_elsewhere.difference(first))
        explore(self._screen, space, job.hints, job.effort, self._rng)
        if job.effort is Effort.FULL and not job.hints.bracketed:
            self._worker.link.send(Surveyed(job.shape, survey(self._screen, job.hints)))

    def _choose(
        self, eligible: Callable[[int], bool], as_row: bool
    ) -> tuple[Pick, float | None] | None:
        """The fastest safe solution, and the default's time. A tie goes to the default."""
        checker = self.checker

        def may_win(index: int) -> bool:
            is_safe = eligible(index) and checker.is_safe(index, self._finalists)
            return is_safe and (not as_row or checker.serves_routed_sizes(index))

        for winner in self._candidates(eligible):
            if not may_win(winner):
                continue
            default = checker.safe_default(self._finalists)
            typical_us = self._screen.times_us.get(winner, self._screen.best_us)
            if (times := confirm(self._launcher, winner, default, typical_us)) is None:
                continue
            if (
                default is not None
                and times.default_time_us
                and not times.beats_default
                and may_win(default)
            ):
                return self.pick(default, times.default_time_us), times.default_time_us
            return self.pick(winner, times.time_us), times.default_time_us
        return None

    def _candidates(self, eligible: Callable[[int], bool]) -> Iterator[int]:
        """The winner of a race, then that of a race without it, and so on."""
        times_us, tried = self._screen.times_us, set[int]()
        while len(self._launcher.rejected) < MAX_REJECTIONS:
            self._launcher.note_quarantined(times_us)
            field = contenders(times_us, lambda index: index not in tried and eligible(index))
            if not field:
                break
            ranking = race(self._launcher, field, times_us[field[0]], self._rng)
            self._finalists = self._finalists or ranking
            yield from ranking[:1]
            tried.update(ranking[:1] or field)
        if self.checker.default is not None:
            yield self.checker.default

    def _small_workspace_picks(self, winner: Pick) -> tuple[Pick, ...]:
        picks = [winner]
        for limit_bytes in TORCH_WORKSPACE_LIMITS_BYTES:

            def fits(index: int, limit_bytes: int = limit_bytes) -> bool:
                return (
                    self._launcher.may_run(index)
                    and (self._launcher.gemm.workspace_bytes(index) or 0) < limit_bytes
                )

            if picks[-1].workspace_bytes >= limit_bytes and (
                chosen := self._choose(fits, as_row=False)
            ):
                picks.append(chosen[0])
        return tuple(picks[1:])

    def _why_nothing_won(self) -> str:
        causes = []
        if rejected := list(self._launcher.rejected.values()):
            causes.append(f"{len(rejected)} were rejected, the last because {rejected[-1]}")
        if skipped := self._launcher.job_state.skipped:
            causes.append(f"{len(skipped)} of its kernels are in quarantine")
        return f"no correct solution ({'; '.join(causes) or 'the library launches none'})"

    def _note_look(self, index: int, time_us: float) -> None:
        self._unreported[index] = round(time_us, 3)
        if time.monotonic() - self._reported > _REPORT_INTERVAL_S:
            self._report_looks()

    def _report_looks(self) -> None:
        if self._unreported:
            self._worker.link.send(Screened(self._job.shape, self._worker.device, self._unreported))
        self._unreported, self._reported = {}, time.monotonic()
