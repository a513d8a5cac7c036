"""The three jobs of a worker: tune a shape, run a control, try a suspect."""

from contextlib import closing

from gemmtune.backends.protocol import (
    Backend,
    OutOfMemoryError,
    RefusedLaunchError,
    UnsupportedShapeError,
)
from gemmtune.gemm import Device
from gemmtune.outcomes import Failed
from gemmtune.worker.election import Election
from gemmtune.worker.flight import LOAD_DEADLINE_S, Flight, Phase
from gemmtune.worker.link import Link
from gemmtune.worker.messages import (
    Cause,
    Control,
    Job,
    LastWords,
    Order,
    Postponed,
    Report,
    Settings,
    Trial,
    Tried,
    Tune,
)
from gemmtune.worker.rig import Rig

_TRIAL_BATCHES, _TRIAL_LAUNCHES = 4, 8
_HUNT_GROUPS = 32


def run_job(
    job: Order, backend: Backend, device: Device, link: Link, flight: Flight, settings: Settings
) -> Report:
    assert isinstance(job, Job)
    flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
    try:
        problem = backend.open(job.shape)
    except OutOfMemoryError as error:
        return Postponed(str(error))
    except UnsupportedShapeError as error:
        return Failed(job.shape, str(error))

    def banned() -> frozenset[str]:
        return link.bans().banned

    with closing(problem):
        if not problem.space:
            return Failed(job.shape, "the library has no solution for it on this GPU")
        rig = Rig(problem, job.shape, flight, settings.timeout_s, banned)
        on_host = isinstance(job, Tune) and job.torch_on_host
        rig.load_operands("cpu" if on_host else backend.torch_device)
        if isinstance(job, Tune):
            return Election(job, rig, backend, device, link, settings).hold()
        rig.exempt = job.solution.index
        try:
            return _run_control(job, rig) if isinstance(job, Control) else _run_trial(job, rig)
        except RefusedLaunchError as error:
            raise rig.accusation(job.solution.index, LastWords(str(error), Cause.EXIT)) from error


def _run_control(job: Control, rig: Rig) -> Tried:
    if flaw := rig.flaw(job.solution.index):
        raise rig.accusation(job.solution.index, LastWords(flaw, Cause.WRONG))
    return Tried()


def _run_trial(job: Trial, rig: Rig) -> Tried:
    suspect = job.solution.index
    if flaw := rig.flaw(suspect):
        return Tried(flaw)
    for _ in range(_TRIAL_BATCHES):
        rig.time(suspect, _TRIAL_LAUNCHES)
    if flaw := rig.flaw(suspect):
        return Tried(flaw)
    # A spoiled process stays spoiled, so each fresh worker narrows the hunt to one group.
    size = max(1, -(-len(job.predecessors) // _HUNT_GROUPS))
    for start in range(0, len(job.predecessors), size):
        candidates = job.predecessors[start : start + size]
        group = tuple(index for index in candidates if rig.time(index, 1) is not None)
        if group and (flaw := rig.flaw(suspect)):
            if len(group) > 1:
                raise rig.accusation(suspect, LastWords(flaw, Cause.WRONG, group))
            text = f"after it ran, solution {suspect} went from right to wrong: {flaw}"
            raise rig.accusation(group[0], LastWords(text, Cause.SPOILS))
    return Tried()
