"""The job that gives a row a second turn, after kernels that it had to skip were released."""

import math
from dataclasses import dataclass, replace

from gemmtune.gemm import SolutionId
from gemmtune.journal.records import Failed, Tuned
from gemmtune.search.explore import LEADERS
from gemmtune.search.screen import Screen
from gemmtune.worker.clock_meters import rested_meter
from gemmtune.worker.jobs.job import GoalJob
from gemmtune.worker.launcher import Launcher
from gemmtune.worker.row_search import RowSearch, SearchSettings

_CONTENDER_MARGIN = 1.05
_LEADERS_KEPT = 12


@dataclass(frozen=True)
class RetuneRow(GoalJob):
    """Times the released kernels, and searches again only if one of them might win.

    Most are far behind, and on a faulty machine a whole search brings new faults.
    """

    search: SearchSettings
    earlier: Tuned

    def outcome(self, launcher: Launcher) -> Tuned | Failed:
        before = self.earlier.search
        skipped = launcher.solutions_of_kernels(before.skipped)
        launcher.note_skipped(skipped)
        if not self._may_change(list(filter(launcher.may_run, skipped)), launcher):
            still_skipped = tuple(sorted(launcher.job_state.skipped))
            return replace(self.earlier, search=replace(before, skipped=still_skipped))

        settings = replace(
            self.search, earlier=replace(before, leaders=before.leaders[:_LEADERS_KEPT])
        )
        outcome = RowSearch(settings, launcher, self.audit).run()
        if isinstance(outcome, Failed):
            return outcome
        leaders = tuple(dict.fromkeys(outcome.search.leaders + before.leaders))[:LEADERS]
        return replace(outcome, search=replace(outcome.search, leaders=leaders))

    def _may_change(self, released: list[SolutionId], launcher: Launcher) -> bool:
        if not released:
            return False
        if self.earlier.default and self.earlier.default.solution.index in released:
            return True  # it has yet to be audited and timed
        slowest = max(self.earlier.picks, key=lambda pick: pick.time_us)
        screen = Screen(rested_meter(launcher), {})
        if (to_beat_us := screen.screen_solution(slowest.solution.index)) is None:
            return True
        return any(
            (screen.screen_solution(each) or math.inf) < to_beat_us * _CONTENDER_MARGIN
            for each in released
        )
