"""The job that runs a suspect by itself, to see whether it faults again."""

from dataclasses import dataclass

from gemmtune.gemm import LaunchSetup, Solution
from gemmtune.ipc.messages import Survived
from gemmtune.worker import trials
from gemmtune.worker.jobs.job import Job, require_solution
from gemmtune.worker.launcher import JobState, Launcher


@dataclass(frozen=True)
class Retrial(Job):
    """Runs a suspect in the recorded placement and the audit's, with a pause after each launch."""

    solution: Solution
    setup: LaunchSetup | None
    launches: int
    spoils: bool = False  # the charge is that other kernels go wrong after it

    def new_state(self) -> JobState:
        return JobState(self.shape, on_trial=self.solution, pause_s=trials.PAUSE_S)

    def work(self, launcher: Launcher) -> Survived:
        require_solution(launcher, self.solution)
        suspect, victim = self.solution.index, None
        if self.spoils:
            victim = trials.find_control(launcher, but=self.solution.kernel)

        def check_victim() -> None:
            if victim is not None and (flaw := launcher.flaw(victim)):
                raise trials.exit_blaming_spoiler(suspect, victim, flaw, launcher)

        resized = trials.check_every_placement(launcher, suspect, self.setup)
        check_victim()
        trials.run_batches(resized, suspect, self.launches)
        check_victim()
        return Survived(launcher.launches)
