"""The way of one shape through a worker: check the default, screen, race, check, confirm."""

import random
import time
from collections.abc import Iterator

from gemmtune.backends.protocol import Backend, RefusedLaunchError
from gemmtune.gemm import Device, kernel_id
from gemmtune.outcomes import Failed, Rejected, Screened, Tuned
from gemmtune.search.explore import explore
from gemmtune.search.race import Confirmation, confirm, race
from gemmtune.search.screen import Screen, contenders, ranked
from gemmtune.worker.link import Link
from gemmtune.worker.messages import Cause, LastWords, Passed, Settings, Tune
from gemmtune.worker.rig import Rig

MAX_REJECTIONS = 20
_REPORT_INTERVAL_S = 0.1
_LEADERS = 64
_MIN_SURVIVING_LEADERS = 8


class Election:
    def __init__(
        self, job: Tune, rig: Rig, backend: Backend, device: Device, link: Link, settings: Settings
    ) -> None:
        self._job, self._rig, self._backend = job, rig, backend
        self._device, self._link, self._settings = device, link, settings
        self._began = self._reported = time.monotonic()
        self._rng = random.Random(str(job.shape))
        self._rejected = dict(job.rejected)
        rig.excluded.update(job.rejected)
        self._passed: set[int] = set()
        self._default = next(iter(rig.problem.suggested), None)
        self._unreported: dict[int, float] = {}
        self._screen = Screen(rig, job.screened.get(device, {}), self._note_look)

    def hold(self) -> Tuned | Failed:
        if self._default is not None and self._passes(self._default):
            self._link.send(Passed(self._job.shape, self._rig.problem.solution(self._default)))
        self._look_around()
        self._report_looks()
        for winner, ranking in self._candidates():
            if not self._passes(winner):
                continue
            default = self._default if self._default in self._passed else None
            typical_us = self._screen.times_us.get(winner, self._screen.best_us)
            if confirmation := confirm(self._rig, winner, default, typical_us):
                return self._result(winner, confirmation, ranking)
        return Failed(self._job.shape, self._why_nothing_won())

    def _look_around(self) -> None:
        problem, earlier = self._rig.problem, self._job.earlier
        # Times from another GPU say which solutions to time again here, and nothing more.
        seen_elsewhere: set[int] = set()
        first = list(problem.suggested)
        for device, times_us in self._job.screened.items():
            if device != self._device:
                first += ranked(times_us)[:_LEADERS]
                seen_elsewhere.update(times_us)
        if earlier:
            first += earlier.leaders
            if avoided := set(earlier.avoided):
                first += (
                    i for i in problem.space if kernel_id(problem.solution(i).kernel) in avoided
                )
        for index in first:
            self._screen.look(index)
        if earlier and sum(map(self._rig.may_run, earlier.leaders)) >= _MIN_SURVIVING_LEADERS:
            return
        space = problem.space
        if seen_elsewhere := seen_elsewhere.difference(first):
            space = {index: knobs for index, knobs in space.items() if index not in seen_elsewhere}
        explore(self._screen, space, self._job.leads, self._rng, self._settings.exhaustive)

    def _candidates(self) -> Iterator[tuple[int, list[int]]]:
        """The winner of a race, then that of a race without it, and so on."""
        times_us = self._screen.times_us
        while len(self._rejected) < MAX_REJECTIONS:
            field = contenders(times_us, self._rig.may_run)
            if not field:
                return
            ranking = race(self._rig, field, times_us[field[0]], self._rng)
            if ranking:
                yield ranking[0], ranking
            self._rig.excluded.update(ranking[:1] or field)
        if self._default is not None:
            yield self._default, []

    def _passes(self, index: int) -> bool:
        if index in self._passed:
            return True
        predecessors = tuple(other for other in self._rig.since_last_pass if other != index)
        try:
            flaw = self._rig.flaw(index)
        except RefusedLaunchError:
            return False
        if flaw is None:
            self._passed.add(index)
            return True
        solution = self._rig.problem.solution(index)
        if kernel_id(solution.kernel) not in self._link.bans().known_wrong:
            # Perhaps an earlier launch spoiled this process. Only a fresh one can tell.
            raise self._rig.accusation(index, LastWords(flaw, Cause.WRONG, predecessors))
        self._rejected[index] = flaw
        self._rig.excluded.add(index)
        self._link.send(Rejected(self._job.shape, self._device, solution, flaw))
        return False

    def _result(self, winner: int, confirmation: Confirmation, ranking: list[int]) -> Tuned:
        problem, time_us = self._rig.problem, confirmation.time_us
        if not confirmation.beats_default:
            assert self._default is not None and confirmation.default_time_us is not None
            winner, time_us = self._default, confirmation.default_time_us
        leaders = dict.fromkeys([winner, *ranking, *ranked(self._screen.times_us)[:_LEADERS]])
        return Tuned(
            self._job.shape,
            self._device,
            problem.solution(winner),
            time_us,
            default=None if self._default is None else problem.solution(self._default),
            default_time_us=confirmation.default_time_us,
            default_flaw=None if self._default is None else self._rejected.get(self._default),
            leaders=tuple(leaders)[:_LEADERS],
            avoided=tuple(sorted(self._rig.avoided)),
            solutions=len(problem.space),
            solutions_timed=len(self._screen.times_us),
            timing_method=self._backend.timing_method,
            duration_s=round(time.monotonic() - self._began, 3),
        )

    def _why_nothing_won(self) -> str:
        causes = []
        if self._rejected:
            last_flaw = list(self._rejected.values())[-1]
            causes.append(f"{len(self._rejected)} gave wrong output, the last: {last_flaw}")
        if self._rig.avoided:
            causes.append(f"{len(self._rig.avoided)} of its kernels are in quarantine")
        return f"no correct solution ({'; '.join(causes) or 'the library launches none'})"

    def _note_look(self, index: int, time_us: float) -> None:
        self._unreported[index] = round(time_us, 3)
        if time.monotonic() - self._reported > _REPORT_INTERVAL_S:
            self._report_looks()

    def _report_looks(self) -> None:
        if self._unreported:
            self._link.send(Screened(self._job.shape, self._device, self._unreported))
        self._unreported, self._reported = {}, time.monotonic()
