"""The job that tells a bad GPU from a bad kernel, by running a GEMM that should pass."""

from dataclasses import dataclass

from gemmtune.gemm import Solution
from gemmtune.ipc.messages import Survived
from gemmtune.journal.records import Failed
from gemmtune.worker import trials
from gemmtune.worker.jobs.job import Job, require_solution
from gemmtune.worker.launcher import JobState, Launcher

_LAUNCHES, _LONG_LAUNCHES = 16, 256


@dataclass(frozen=True)
class Control(Job):
    """Runs a GEMM that is known to have passed. With no solution, it first finds one that does."""

    solution: Solution | None = None
    is_long: bool = False  # it does all that a retrial does

    def new_state(self) -> JobState:
        return JobState(self.shape, on_trial=self.solution, pause_s=trials.PAUSE_S)

    def work(self, launcher: Launcher) -> Survived | Failed:
        if self.solution:
            require_solution(launcher, self.solution)
        control = self.solution.index if self.solution else trials.find_control(launcher)
        if control is None:
            return Failed(self.shape, "no solution is left to try")
        if self.is_long:
            trials.check_every_placement(launcher, control, None)
            trials.run_batches(launcher, control, _LONG_LAUNCHES)
        else:
            trials.check(launcher, control)
            trials.run_batches(launcher, control, _LAUNCHES)
        return Survived(launcher.launches, launcher.solution(control))
