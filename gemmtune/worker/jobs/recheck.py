"""The job that finds out what a wrong output means: a bad kernel, a bad shape, or neither."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

from gemmtune.backends.protocol import OutOfMemoryError, UnsupportedShapeError
from gemmtune.gemm import LaunchSetup, Placement, Shape, Solution, SolutionId
from gemmtune.ipc.messages import Passed, Rechecked, RecheckFinding
from gemmtune.verdicts import Flaw, VerdictKind
from gemmtune.worker import trials
from gemmtune.worker.audit import REPEATS
from gemmtune.worker.jobs.job import Job, require_solution
from gemmtune.worker.launcher import JobState, Launcher

# One more wrong output could be the GPU's doing, so it takes two to confirm.
_CHECKS, _FLAWS_THAT_CONFIRM = 4, 2
_KERNELS_TRIED_FIRST = 16  # before the GPU itself is put to the test
_SPOILER_GROUPS = 32


@dataclass(frozen=True)
class Recheck(Job):
    """Checks a rejected solution in a fresh worker.

    If it is wrong again, other kernels at the same shape show whether the kernel or the shape is
    to blame. If it is right, the solutions that had run before it are searched for a spoiler.
    """

    solution: Solution
    setup: LaunchSetup | None
    launched_before: tuple[SolutionId, ...]
    control_shape: Shape  # another shape, at which a sound GPU gives right results

    def new_state(self) -> JobState:
        return JobState(self.shape, on_trial=self.solution)

    def work(self, launcher: Launcher) -> Rechecked:
        require_solution(launcher, self.solution)
        resized, placement = trials.placements(launcher, self.setup)[0]
        outputs = (resized.flaw(self.solution.index, placement, REPEATS) for _ in range(_CHECKS))
        flaws = list(islice(filter(None, outputs), _FLAWS_THAT_CONFIRM))
        if len(flaws) == _FLAWS_THAT_CONFIRM:
            worst = max(flaws, key=lambda flaw: flaw.kind is VerdictKind.WRONG)
            return self._blame_kernel_or_shape(worst, resized, placement)
        if flaws:
            return Rechecked(launcher.launches, RecheckFinding.SELDOM_WRONG)
        self._search_for_spoiler(launcher, resized, placement)
        return Rechecked(launcher.launches, RecheckFinding.RIGHT)

    def _blame_kernel_or_shape(self, flaw: Flaw, at: Launcher, placement: Placement) -> Rechecked:
        others = trials.check_each_kernel(at, but=self.solution.kernel, placement=placement)
        first = list(_until_two_are_right(islice(others, _KERNELS_TRIED_FIRST)))
        right = [solution_id for solution_id, is_right in first if is_right]
        if right:
            # One right kernel is not enough to trust the worker, since a spoiler is right itself.
            is_sound = len(right) == 2
            return Rechecked(
                at.launches, RecheckFinding.KERNEL_WRONG, flaw, is_worker_sound=is_sound
            )

        if (control := self._control_elsewhere(at)) is None:
            return Rechecked(at.launches, RecheckFinding.GPU_IN_DOUBT)
        is_shape_wrong = bool(first) and all(other_flaw for _, other_flaw in others)
        finding = RecheckFinding.SHAPE_WRONG if is_shape_wrong else RecheckFinding.KERNEL_WRONG
        return Rechecked(at.launches, finding, flaw, control)

    def _control_elsewhere(self, launcher: Launcher) -> Passed | None:
        """Returns a GEMM of another shape that is right on this GPU now, if one is found."""
        try:
            elsewhere = Launcher(launcher.worker, JobState(self.control_shape))
        except (OutOfMemoryError, UnsupportedShapeError):
            return None
        with closing(elsewhere):
            elsewhere.load()
            for solution_id, flaw in islice(
                trials.check_each_kernel(elsewhere), _KERNELS_TRIED_FIRST
            ):
                if flaw is None:
                    return Passed(self.control_shape, elsewhere.solution(solution_id))
        return None

    def _search_for_spoiler(self, launcher: Launcher, at: Launcher, placement: Placement) -> None:
        """Ends the worker if the solution goes wrong after a group of the earlier ones.

        A spoiled process stays spoiled, so each fresh worker narrows the search to one group.
        """
        victim, earlier = self.solution.index, self.launched_before
        size = max(1, -(-len(earlier) // _SPOILER_GROUPS))
        for start in range(0, len(earlier), size):
            candidates = earlier[start : start + size]
            group = tuple(each for each in candidates if launcher.time(each, 1) is not None)
            if group and (flaw := at.flaw(victim, placement, REPEATS)):
                if len(group) > 1:
                    raise at.exit_with_flaw(victim, flaw, launched_before=group)
                raise trials.exit_blaming_spoiler(group[0], victim, flaw, launcher)


def _until_two_are_right(
    checks: Iterator[tuple[SolutionId, Flaw | None]],
) -> Iterator[tuple[SolutionId, bool]]:
    right_count = 0
    for solution_id, flaw in checks:
        yield solution_id, flaw is None
        if flaw is None:
            right_count += 1
        if right_count == 2:
            return
