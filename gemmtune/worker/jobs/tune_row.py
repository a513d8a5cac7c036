"""The job that searches one shape for its row."""

from dataclasses import dataclass

from gemmtune.journal.records import Failed, Tuned
from gemmtune.worker.jobs.job import GoalJob
from gemmtune.worker.launcher import Launcher
from gemmtune.worker.row_search import RowSearch, SearchSettings


@dataclass(frozen=True)
class TuneRow(GoalJob):
    """Finds the fastest safe solution for the shape."""

    search: SearchSettings

    def outcome(self, launcher: Launcher) -> Tuned | Failed:
        return RowSearch(self.search, launcher, self.audit).run()
