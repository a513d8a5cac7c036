"""The three jobs of a worker: tune a shape, run a control, try a suspect."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from gemmtune.backends.protocol import OutOfMemoryError, RefusedLaunchError, UnsupportedShapeError
from gemmtune.gemm import Placement
from gemmtune.ipc.messages import (
    Control,
    ExitReport,
    Job,
    Order,
    Postponed,
    Report,
    Trial,
    Tried,
    Tune,
    WorkerExitError,
)
from gemmtune.journal.records import Cause, Failed
from gemmtune.worker.audit import REPEATS
from gemmtune.worker.launcher import JobState, Launcher, WorkerContext
from gemmtune.worker.row_verification import verify_row
from gemmtune.worker.tuning import tune_shape

_TRIAL_BATCHES, _TRIAL_LAUNCHES = 4, 8
_HUNT_GROUPS = 32


def run_job(job: Order, worker: WorkerContext) -> Report:
    assert isinstance(job, Job)
    if isinstance(job, Tune):
        job_state = JobState(job.shape, job.torch_on_host, job.announce_launches, job.rejected)
    else:
        job_state = JobState(job.shape, exempt=job.solution.index)
    try:
        launcher = Launcher(worker, job_state)
    except OutOfMemoryError as error:
        return Postponed(str(error))
    except UnsupportedShapeError as error:
        return Failed(job.shape, str(error))
    with closing(launcher):
        if not launcher.gemm.suggested and not launcher.gemm.space:
            return Failed(job.shape, "the library has no solution for it on this GPU")
        launcher.load()
        if isinstance(job, Tune):
            row = job.row_to_verify
            return verify_row(job, row, launcher) if row else tune_shape(job, launcher)
        if launcher.gemm.solution(index := job.solution.index) != job.solution:
            return Failed(job.shape, f"this library build has no such solution {index}")
        try:
            if isinstance(job, Control):
                return _run_control(job, launcher)
            return _run_trial(job, launcher)
        except RefusedLaunchError as error:
            raise launcher.exit_blaming(index, ExitReport(str(error), Cause.EXIT)) from error


def _run_control(job: Control, launcher: Launcher) -> Tried:
    if flaw := launcher.flaw(job.solution.index):
        raise launcher.exit_blaming(job.solution.index, ExitReport(flaw, Cause.WRONG))
    return Tried()


def _run_trial(job: Trial, launcher: Launcher) -> Tried:
    suspect = job.solution.index
    resized = launcher.at(job.setup.m) if job.setup else launcher
    placement = job.setup.placement if job.setup else Placement.PLAIN
    if placement in (Placement.ROTATING, Placement.PLAIN) or resized.gemm.why_no_mapping():
        placement = Placement.PLAIN
    find_flaw = partial(resized.flaw, suspect, placement, REPEATS)
    victim = _sound_other(suspect, launcher) if job.is_rerun and job.flaw is not None else None
    flaw = find_flaw()
    for _ in range(_TRIAL_BATCHES):
        resized.time(suspect, _TRIAL_LAUNCHES)
    flaw = flaw or find_flaw()
    if victim is not None and (damage := launcher.flaw(victim)):
        raise _exit_blaming_spoiler(suspect, victim, damage, launcher)
    if job.is_rerun:
        raise WorkerExitError(ExitReport(flaw or "", Cause.RERUN_SURVIVED))
    if flaw is None:
        _hunt_spoiler(job, launcher, find_flaw)
    return Tried(flaw)


def _hunt_spoiler(job: Trial, launcher: Launcher, find_flaw: Callable[[], str | None]) -> None:
    """A spoiled process stays spoiled, so each fresh worker narrows the hunt to one group."""
    size = max(1, -(-len(job.predecessors) // _HUNT_GROUPS))
    for start in range(0, len(job.predecessors), size):
        candidates = job.predecessors[start : start + size]
        group = tuple(index for index in candidates if launcher.time(index, 1) is not None)
        if group and (flaw := find_flaw()):
            if len(group) > 1:
                raise launcher.exit_blaming(
                    job.solution.index, ExitReport(flaw, Cause.WRONG, group)
                )
            raise _exit_blaming_spoiler(group[0], job.solution.index, flaw, launcher)


def _sound_other(suspect: int, launcher: Launcher) -> int | None:
    """A spoiler is right itself, so its rerun needs another kernel to spoil."""
    kernel = launcher.solution(suspect).kernel
    candidates = (*launcher.gemm.suggested, *launcher.gemm.space)
    other = next(
        (i for i in candidates if launcher.may_run(i) and launcher.solution(i).kernel != kernel),
        None,
    )
    return None if other is None or launcher.flaw(other) else other


def _exit_blaming_spoiler(
    spoiler: int, victim: int, flaw: str, launcher: Launcher
) -> WorkerExitError:
    text = f"after it ran, solution {victim} went from right to wrong: {flaw}"
    return launcher.exit_blaming(spoiler, ExitReport(text, Cause.SPOILS))
