"""The way of one shape through a worker: screen, race, check, audit, confirm."""

import random
import time
from collections.abc import Callable, Iterator

from gemmtune.gemm import kernel_id
from gemmtune.outcomes import LEAN_WORKSPACE_LIMITS_BYTES, Effort, Failed, Pick, Screened, Tuned
from gemmtune.search.explore import LEADERS, explore, leaders, survey
from gemmtune.search.race import confirm, race
from gemmtune.search.screen import Screen, contenders, ranked
from gemmtune.worker.examiner import Examiner
from gemmtune.worker.messages import Surveyed, Tune
from gemmtune.worker.rig import Rig
from gemmtune.worker.rival import RIVAL
from gemmtune.worker.torch_build import torch_build

MAX_REJECTIONS = 20
_REPORT_INTERVAL_S = 0.1
_MIN_SURVIVING_LEADERS = 8


class Election:
    def __init__(self, job: Tune, rig: Rig) -> None:
        self._job, self._rig, self._station = job, rig, rig.station
        self._began = self._reported = time.monotonic()
        self._rng = random.Random(str(job.shape))
        self._unreported: dict[int, float] = {}
        self._screen = Screen(rig, job.screened.get(rig.station.device, {}), self._note_look)
        self._finalists: list[int] = []
        self.examiner = Examiner(rig, job.rejected)
        self.examiner.check_default()

    def hold(self) -> Tuned | Failed:
        self._look_around()
        self._report_looks()
        if elected := self._elect(self._rig.may_run, as_row=True):
            return self.result(*elected)
        return Failed(self._job.shape, self._why_nothing_won())

    def rank(self, indices: list[int]) -> list[int]:
        """A few given solutions, the fastest first, without those that cannot run."""
        times_us = {i: time_us for i in indices if (time_us := self._screen.look(i)) is not None}
        return (
            race(self._rig, ranked(times_us), min(times_us.values()), self._rng) if times_us else []
        )

    def pick(self, index: int, time_us: float) -> Pick:
        return Pick(
            self._rig.solution(index), time_us, self._rig.problem.workspace_bytes(index) or 0
        )

    def result(self, winner: Pick, default_time_us: float | None) -> Tuned:
        examiner, default = self.examiner, self.examiner.default
        lean = self._lean_picks(winner)
        slower_at = examiner.slower_at(winner.solution.index, winner.time_us)
        build = torch_build(self._rig)
        is_default_safe = default is None or self._rig.may_run(default)
        rivalry = None if self._job.claim else RIVAL.compare(self._rig, winner, is_default_safe)
        return Tuned(
            self._job.shape,
            self._station.device,
            winner.solution,
            winner.time_us,
            default=None if default is None else self._rig.solution(default),
            default_time_us=default_time_us,
            default_flaw=None if default is None else examiner.rejected.get(default),
            leaders=leaders(
                self._screen, self._rig.problem.space, [winner.solution.index, *self._finalists]
            ),
            avoided=tuple(sorted(self._rig.ledger.avoided)),
            solutions=len(self._rig.problem.space),
            solutions_timed=len(self._screen.times_us),
            timing_method=self._station.backend.timing_method,
            duration_s=round(time.monotonic() - self._began, 3),
            effort=self._job.effort,
            workspace_bytes=winner.workspace_bytes,
            lean=lean,
            audit_wanted=self._station.settings.audit,
            audit_left_out=examiner.audit_left_out,
            audit_s=round(examiner.audit_s, 4),
            slower_at=slower_at,
            default_workspace_bytes=(
                None if default is None else self._rig.problem.workspace_bytes(default)
            ),
            torch=build,
            rivalry=None if isinstance(rivalry, str) else rivalry,
            why_no_rivalry=rivalry if isinstance(rivalry, str) else None,
        )

    def _look_around(self) -> None:
        job, space, earlier = self._job, self._rig.problem.space, self._job.earlier
        first = list(self._rig.problem.suggested)
        # Times from another GPU say which solutions to time again here, and nothing more.
        seen_elsewhere: set[int] = set()
        for device, times_us in job.screened.items():
            if device != self._station.device:
                first += ranked(times_us)[:LEADERS]
                seen_elsewhere.update(times_us)
        if earlier:
            first += earlier.leaders
            if avoided := set(earlier.avoided):
                first += (i for i in space if kernel_id(self._rig.solution(i).kernel) in avoided)
        for index in first:
            self._screen.look(index)
        if earlier and earlier.effort >= job.effort:
            survivors = sum(map(self._rig.may_run, earlier.leaders))
            if survivors >= _MIN_SURVIVING_LEADERS:
                return
        passed_over = seen_elsewhere.difference(first)
        self._rig.excluded |= passed_over
        explore(self._screen, space, job.hints, job.effort, self._rng)
        self._rig.excluded -= passed_over.difference(self.examiner.rejected)
        if job.effort is Effort.FULL and not job.hints.bracketed:
            self._station.link.send(Surveyed(job.shape, survey(self._screen, job.hints)))

    def _elect(
        self, eligible: Callable[[int], bool], as_row: bool
    ) -> tuple[Pick, float | None] | None:
        """The fastest safe solution, and the default's time. A tie goes to the default."""
        examiner = self.examiner

        def may_win(index: int) -> bool:
            is_safe = eligible(index) and examiner.is_safe(index, self._finalists)
            return is_safe and (not as_row or examiner.serves_routed_sizes(index))

        for winner in self._candidates(eligible):
            if not may_win(winner):
                continue
            default = examiner.safe_default(self._finalists)
            typical_us = self._screen.times_us.get(winner, self._screen.best_us)
            if (times := confirm(self._rig, winner, default, typical_us)) is None:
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
        while len(self.examiner.rejected) < MAX_REJECTIONS:
            field = contenders(times_us, lambda index: index not in tried and eligible(index))
            if not field:
                break
            ranking = race(self._rig, field, times_us[field[0]], self._rng)
            self._finalists = self._finalists or ranking
            yield from ranking[:1]
            tried.update(ranking[:1] or field)
        if self.examiner.default is not None:
            yield self.examiner.default

    def _lean_picks(self, winner: Pick) -> tuple[Pick, ...]:
        picks = [winner]
        for limit_bytes in LEAN_WORKSPACE_LIMITS_BYTES:

            def fits(index: int, limit_bytes: int = limit_bytes) -> bool:
                return (
                    self._rig.may_run(index)
                    and (self._rig.problem.workspace_bytes(index) or 0) < limit_bytes
                )

            if picks[-1].workspace_bytes >= limit_bytes and (
                elected := self._elect(fits, as_row=False)
            ):
                picks.append(elected[0])
        return tuple(picks[1:])

    def _why_nothing_won(self) -> str:
        causes = []
        if rejected := list(self.examiner.rejected.values()):
            causes.append(f"{len(rejected)} were rejected, the last because {rejected[-1]}")
        if avoided := self._rig.ledger.avoided:
            causes.append(f"{len(avoided)} of its kernels are in quarantine")
        return f"no correct solution ({'; '.join(causes) or 'the library launches none'})"

    def _note_look(self, index: int, time_us: float) -> None:
        self._unreported[index] = round(time_us, 3)
        if time.monotonic() - self._reported > _REPORT_INTERVAL_S:
            self._report_looks()

    def _report_looks(self) -> None:
        if self._unreported:
            self._station.link.send(
                Screened(self._job.shape, self._station.device, self._unreported)
            )
        self._unreported, self._reported = {}, time.monotonic()
