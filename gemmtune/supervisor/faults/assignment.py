"""Which control, retrial, replay or recheck an idle GPU runs before it tunes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gemmtune.gemm import Device, Shape
from gemmtune.journal.codes import Cause
from gemmtune.journal.records import Quarantined
from gemmtune.supervisor.faults.fault_history import (
    Action,
    Assign,
    FaultHistory,
    Gpu,
    ReplaceWorker,
    Wait,
)
from gemmtune.worker.jobs.control import Control
from gemmtune.worker.jobs.job import Job
from gemmtune.worker.jobs.recheck import Recheck
from gemmtune.worker.jobs.replay import Replay
from gemmtune.worker.jobs.retrial import Retrial

RETRIAL_LAUNCHES = 512
_LAUNCHES_FOR_EACH_FAULT = 256  # more, so that a suspect is not cleared by one lucky stretch


def next_job(history: FaultHistory, gpu: Gpu) -> list[Action]:
    """Returns the actions for an idle GPU. There are none if it is free to tune."""
    if not (gpu.faulted_at or history.queued or history.state.awaiting_retrial):
        return []
    is_paused = gpu.device.node == _paused_node(history)
    busy = history.others(gpu) if is_paused else history.investigating.values()
    neighbours = (other for other in busy if other.device.node == gpu.device.node)
    if any(other.job and (is_paused or other.is_alone) for other in neighbours):
        return [Wait()]
    job = _job_for(history, gpu)
    if isinstance(job, Recheck) and not gpu.is_fresh:
        return [ReplaceWorker(gpu.device)]
    if job:
        return [Assign(gpu.device, job, is_paused)]
    return [Wait()] if is_paused else []


def has_work(history: FaultHistory) -> bool:
    """Says whether some GPU is finding out what is to blame, or will be."""
    return bool(history.investigating) or any(_job_for(history, gpu) for gpu in history.active())


def _job_for(history: FaultHistory, gpu: Gpu) -> Job | None:
    # Before the control, which might be the spoiler.
    if recheck := next(_rechecks(history, gpu), None):
        return recheck
    if gpu.faulted_at and (control := _control(history, gpu, gpu.faulted_at)):
        return control
    if not (history.queued or history.state.awaiting_retrial):
        return None
    running = [other.job for other in history.investigating.values()]
    due: list[Replay | Retrial] = [*_replays(history), *_retrials(history, gpu)]
    for job in due:
        if job.shape in gpu.cannot_investigate or any(_is_same(job, each) for each in running):
            continue
        if gpu.has_passed and (gpu.has_long_control or isinstance(job, Replay)):
            return job
        if control := _control(history, gpu, job.shape):
            return replace(control, is_long=gpu.has_passed)
    return None


def _is_same(job: Job, other: Job | None) -> bool:
    if isinstance(job, Retrial) and isinstance(other, Retrial):
        return job.solution.kernel == other.solution.kernel
    return isinstance(other, Replay) and job == other


def _control(history: FaultHistory, gpu: Gpu, shape: Shape) -> Control | None:
    """Returns the cheapest control that has passed before, or else one that searches `shape`."""
    usable = (
        each
        for each in history.controls.values()
        if history.state.table.may_serve(each.shape, each.solution)
        and each.shape not in gpu.cannot_investigate
    )
    if proven := min(usable, key=lambda each: each.shape.flops, default=None):
        return Control(proven.shape, proven.solution)
    return None if shape in gpu.cannot_investigate else Control(shape)


def _rechecks(history: FaultHistory, gpu: Gpu) -> Iterator[Recheck]:
    """Yields the GPU's own rechecks, and those of GPUs that are not in use."""
    for job, device in history.queued.items():
        if isinstance(job, Recheck) and history.rejection_awaiting(job):
            owner = history.gpus.get(device) if device else None
            is_running = any(other.job == job for other in history.investigating.values())
            if not is_running and (device == gpu.device or not (owner and owner.is_active)):
                yield job


def _replays(history: FaultHistory) -> Iterator[Replay]:
    return (job for job in history.queued if isinstance(job, Replay))


def _retrials(history: FaultHistory, gpu: Gpu) -> Iterator[Retrial]:
    for entry in history.awaiting_retrial():
        if _is_place_for(history, entry, gpu):
            faults = sum(each.faults for each in entry.retrial)
            needed = RETRIAL_LAUNCHES + _LAUNCHES_FOR_EACH_FAULT * faults
            left = max(
                _LAUNCHES_FOR_EACH_FAULT, needed - sum(each.launches for each in entry.retrial)
            )
            yield Retrial(
                entry.shape, entry.solution, entry.setup, left, entry.cause is Cause.SPOILS
            )


def _is_place_for(history: FaultHistory, entry: Quarantined, gpu: Gpu) -> bool:
    """Says whether the suspect's retrial should run on this GPU."""
    has_faulted = gpu.device in (entry.device, *(t.device for t in entry.retrial if t.faults))
    if has_faulted or entry.in_incident:
        return gpu.device in _places(history, entry)
    return gpu.is_active and entry.shape not in gpu.cannot_investigate


def _places(history: FaultHistory, entry: Quarantined) -> list[Device]:
    """Returns the GPUs on which the suspect has faulted least: another one, where there is one."""
    able = [gpu.device for gpu in history.active() if entry.shape not in gpu.cannot_investigate]
    if entry.in_incident:
        node = _paused_node(history)
        able = [device for device in able if device.node == node]
    faults = Counter({each.device: each.faults for each in entry.retrial}) + Counter([entry.device])
    fewest = min((faults[device] for device in able), default=0)
    return [device for device in able if faults[device] == fewest]


def _paused_node(history: FaultHistory) -> str | None:
    """Returns the node where an incident's suspects run alone. A reset reaches one machine only."""
    for entry in history.awaiting_retrial():
        if entry.in_incident:
            able = (gpu for gpu in history.active() if entry.shape not in gpu.cannot_investigate)
            if nodes := [gpu.device.node for gpu in able]:
                return entry.device.node if entry.device.node in nodes else nodes[0]
    return None
