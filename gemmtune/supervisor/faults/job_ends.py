"""What follows from a job that its worker survived, or that nobody is to blame for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gemmtune.gemm import kernel_id
from gemmtune.ipc.messages import Control, Job, Postponed, Recheck, Retrial, Survived, Tune
from gemmtune.journal.records import (
    Cause,
    Failed,
    Launched,
    Quarantined,
    RejectionsReleased,
    Retired,
    Retirement,
    Stage,
    Tally,
    Tuned,
)
from gemmtune.supervisor.faults.fault_history import (
    Action,
    Add,
    Count,
    FaultHistory,
    Gpu,
    MoveShape,
    Proven,
    Say,
    Unqueue,
)

MAX_RETRIES = 3
_REFUSALS_TO_RETIRE = 3


def on_job_end(
    history: FaultHistory, gpu: Gpu, report: Tuned | Failed | Survived | Postponed
) -> Iterator[Action]:
    job, gpu = gpu.job, replace(gpu, job=None, is_alone=False, failed_starts=0)
    assert job is not None
    if isinstance(report, Postponed):
        yield from on_refusal(history, gpu, job, report.reason)
    elif isinstance(report, Tuned) and isinstance(job, Tune) and not job.is_earlier_intact:
        had_room = report.shape.size_bytes >= gpu.refused_bytes
        yield replace(
            gpu, has_passed=True, refused_bytes=math.inf if had_room else gpu.refused_bytes
        )
        yield Proven(report.shape, report.solution)
    elif isinstance(report, Survived):
        yield from _on_survival(history, gpu, job, report)
    elif isinstance(job, Tune):
        yield gpu
    else:
        yield from _cannot_investigate(gpu, job)


def _on_survival(history: FaultHistory, gpu: Gpu, job: Job, report: Survived) -> Iterator[Action]:
    if isinstance(job, Retrial):
        yield gpu
        if entry := awaiting(history, job):
            retrial = with_round(entry.retrial, Tally(gpu.device, 0, report.launches))
            yield replace(entry, stage=Stage.PASSED, retrial=retrial)
        return
    yield Launched(gpu.device, report.launches)
    yield Unqueue(job)
    if isinstance(job, Recheck) and report.solution and _may_have_been_spoiled(history, job):
        yield Add(Count.RETRIES, job.solution)
        yield RejectionsReleased(kernel_id(job.solution.kernel))
    if isinstance(job, Control):
        assert report.solution is not None
        yield Proven(job.shape, report.solution)
        gpu = replace(gpu, has_passed=True, has_long_control=gpu.has_long_control or job.is_long)
        gpu = replace(gpu, faulted_at=None, failed_controls=0, failed_proven_control=False)
    yield gpu


def _may_have_been_spoiled(history: FaultHistory, job: Recheck) -> bool:
    """By a kernel that another worker has caught, so that this recheck could not run it."""
    has_spoiler = any(each.cause is Cause.SPOILS for each in history.state.quarantine.values())
    return has_spoiler and history.counts[Count.RETRIES, job.solution] < MAX_RETRIES


def on_refusal(history: FaultHistory, gpu: Gpu, job: Job, reason: str) -> Iterator[Action]:
    """It counts against the GPU, and against the shape only where no GPU has room."""
    if not isinstance(job, Tune):
        yield from _cannot_investigate(gpu, job)
        return
    smallest = min(gpu.refused_bytes, job.shape.size_bytes)
    yield replace(gpu, shapes_refused=gpu.shapes_refused + 1, refused_bytes=smallest)
    fits_elsewhere = history.another_may_fit(gpu, job.shape)
    yield MoveShape(gpu.device, first=fits_elsewhere)
    if not fits_elsewhere:
        yield from retry(history, job, f"out of memory: {reason}")
    elif not gpu.shapes_refused:  # it may now stand idle for the whole run
        yield Say(f"No memory on {gpu.device} for {job.shape} ({reason}). Other GPUs take over.")
    is_full = not gpu.has_passed and gpu.shapes_refused + 1 >= _REFUSALS_TO_RETIRE
    if is_full and fits_elsewhere and any(other.has_passed for other in history.others(gpu)):
        yield Retired(gpu.device, f"it has no memory for any shape ({reason})", Retirement.MEMORY)


def _cannot_investigate(gpu: Gpu, job: Job) -> Iterator[Action]:
    yield replace(gpu, cannot_investigate=gpu.cannot_investigate | {job.shape})
    if isinstance(job, Recheck):
        yield Unqueue(job)


def retry(history: FaultHistory, job: Job, reason: str) -> Iterator[Action]:
    """The job is still due, unless it has had its retries."""
    subject = (
        job.shape
        if isinstance(job, Tune)
        else job.solution.kernel
        if isinstance(job, Retrial)
        else job
    )
    yield Add(Count.RETRIES, subject)
    if history.counts[Count.RETRIES, subject] < MAX_RETRIES:
        return
    if isinstance(job, Tune):
        yield Failed(job.shape, f"given up after {MAX_RETRIES} retries: {reason}")
    elif isinstance(job, Retrial) and (entry := awaiting(history, job)):
        yield replace(entry, stage=Stage.UNDECIDED)
    else:
        yield Unqueue(job)


def awaiting(history: FaultHistory, job: Retrial) -> Quarantined | None:
    kernel = kernel_id(job.solution.kernel)
    return history.state.quarantine[kernel] if kernel in history.state.awaiting_retrial else None


def with_round(retrial: Sequence[Tally], new: Tally) -> tuple[Tally, ...]:
    old = next((each for each in retrial if each.device == new.device), Tally(new.device))
    total = Tally(new.device, old.faults + new.faults, old.launches + new.launches)
    return *(each for each in retrial if each.device != new.device), total
