"""Sets a job's shape up, and runs the job."""

from contextlib import closing
from dataclasses import replace

from gemmtune.backends.protocol import OutOfMemoryError, RefusedLaunchError, UnsupportedShapeError
from gemmtune.ipc.messages import (
    Control,
    Job,
    Order,
    Postponed,
    Recheck,
    Replay,
    Report,
    Retrial,
    Survived,
    Tune,
)
from gemmtune.journal.records import Failed, Launched, Tuned
from gemmtune.worker.coverage import cover_span
from gemmtune.worker.default_check import check_default, check_defaults
from gemmtune.worker.fault_jobs import run_control, run_recheck, run_replay, run_retrial
from gemmtune.worker.launcher import JobState, Launcher, WorkerContext
from gemmtune.worker.retuning import retune_after_release
from gemmtune.worker.row_verification import verify_row
from gemmtune.worker.tuning import tune_shape


def run_job(job: Order, worker: WorkerContext) -> Report:
    assert isinstance(job, Job)
    if isinstance(job, Tune):
        job_state = JobState(
            job.shape,
            job.torch_on_host,
            job.announce_launches,
            dict(job.rejected),
            job.may_load_gpu,
        )
    else:
        subject = None if isinstance(job, Replay) else job.solution
        job_state = JobState(job.shape, exempt=subject.index if subject else None)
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
        try:
            return _tune(job, launcher) if isinstance(job, Tune) else _investigate(job, launcher)
        except RefusedLaunchError as error:
            return Failed(job.shape, str(error))


def _tune(job: Tune, launcher: Launcher) -> Tuned | Failed | Survived:
    outcome: Tuned | Failed | Survived
    if job.sizes:
        outcome = (check_defaults if job.checks_default else cover_span)(job, launcher)
    elif job.checks_default:
        outcome = check_default(job, launcher)
    elif job.row_to_verify:
        outcome = verify_row(job, job.row_to_verify, launcher)
    elif job.earlier and job.is_earlier_intact:
        outcome = retune_after_release(job, job.earlier, launcher)
    else:
        outcome = tune_shape(job, launcher)
    if isinstance(outcome, Survived):
        return outcome
    worker = launcher.worker
    worker.link.send(Launched(worker.device, worker.in_flight.position().launches))
    if isinstance(outcome, Tuned):
        return outcome
    skipped = {*launcher.job_state.skipped, *filter(None, [outcome.quarantined])}
    return replace(outcome, skipped=tuple(sorted(skipped)))


def _investigate(
    job: Control | Retrial | Replay | Recheck, launcher: Launcher
) -> Survived | Failed:
    if not isinstance(job, Replay) and job.solution:
        found = launcher.gemm.solution(job.solution.index)
        if found is None or found.kernel != job.solution.kernel:
            return Failed(
                job.shape, f"this library build has no such solution {job.solution.index}"
            )
    right = None
    match job:
        case Control():
            if (right := run_control(job, launcher)) is None:
                return Failed(job.shape, "no solution is left to try")
        case Retrial():
            run_retrial(job, launcher)
        case Replay():
            run_replay(job, launcher)
        case Recheck():
            right = run_recheck(job, launcher)
    return Survived(launcher.worker.in_flight.position().launches, right)
