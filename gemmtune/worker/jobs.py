"""The three jobs of a worker: tune a shape, run a control, try a suspect."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from gemmtune.backends.protocol import OutOfMemoryError, RefusedLaunchError, UnsupportedShapeError
from gemmtune.gemm import Placement
from gemmtune.outcomes import Failed
from gemmtune.worker.audit import REPEATS
from gemmtune.worker.election import Election
from gemmtune.worker.messages import (
    Cause,
    Control,
    Job,
    LastWords,
    Order,
    Postponed,
    Report,
    SpoiledError,
    Trial,
    Tried,
    Tune,
)
from gemmtune.worker.review import review
from gemmtune.worker.rig import Ledger, Rig, Station

_TRIAL_BATCHES, _TRIAL_LAUNCHES = 4, 8
_HUNT_GROUPS = 32


def run_job(job: Order, station: Station) -> Report:
    assert isinstance(job, Job)
    if isinstance(job, Tune):
        ledger = Ledger(job.shape, job.torch_on_host, job.announce_launches)
    else:
        ledger = Ledger(job.shape, exempt=job.solution.index)
    try:
        rig = Rig(station, ledger)
    except OutOfMemoryError as error:
        return Postponed(str(error))
    except UnsupportedShapeError as error:
        return Failed(job.shape, str(error))
    with closing(rig):
        if not rig.problem.suggested and not rig.problem.space:
            return Failed(job.shape, "the library has no solution for it on this GPU")
        rig.load()
        if isinstance(job, Tune):
            return review(job, job.claim, rig) if job.claim else Election(job, rig).hold()
        if rig.problem.solution(job.solution.index) != job.solution:
            return Failed(
                job.shape, f"this library build has no such solution {job.solution.index}"
            )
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
    stage = rig.at(job.scene.m) if job.scene else rig
    placement = job.scene.placement if job.scene else Placement.PLAIN
    if placement in (Placement.ROTATING, Placement.PLAIN) or stage.problem.why_no_mapping():
        placement = Placement.PLAIN
    find_flaw = partial(stage.flaw, suspect, placement, REPEATS)
    victim = _sound_other(suspect, rig) if job.is_rerun and job.flaw is not None else None
    flaw = find_flaw()
    for _ in range(_TRIAL_BATCHES):
        stage.time(suspect, _TRIAL_LAUNCHES)
    flaw = flaw or find_flaw()
    if victim is not None and (damage := rig.flaw(victim)):
        raise _spoiler_accusation(suspect, victim, damage, rig)
    if job.is_rerun:
        raise SpoiledError(LastWords(flaw or "", Cause.RERUN_SURVIVED))
    if flaw is None:
        _hunt_spoiler(job, rig, find_flaw)
    return Tried(flaw)


def _hunt_spoiler(job: Trial, rig: Rig, find_flaw: Callable[[], str | None]) -> None:
    """A spoiled process stays spoiled, so each fresh worker narrows the hunt to one group."""
    size = max(1, -(-len(job.predecessors) // _HUNT_GROUPS))
    for start in range(0, len(job.predecessors), size):
        candidates = job.predecessors[start : start + size]
        group = tuple(index for index in candidates if rig.time(index, 1) is not None)
        if group and (flaw := find_flaw()):
            if len(group) > 1:
                raise rig.accusation(job.solution.index, LastWords(flaw, Cause.WRONG, group))
            raise _spoiler_accusation(group[0], job.solution.index, flaw, rig)


def _sound_other(suspect: int, rig: Rig) -> int | None:
    """A spoiler is right itself, so its rerun needs another kernel to spoil."""
    kernel = rig.solution(suspect).kernel
    candidates = (*rig.problem.suggested, *rig.problem.space)
    other = next(
        (i for i in candidates if rig.may_run(i) and rig.solution(i).kernel != kernel), None
    )
    return None if other is None or rig.flaw(other) else other


def _spoiler_accusation(spoiler: int, victim: int, flaw: str, rig: Rig) -> SpoiledError:
    text = f"after it ran, solution {victim} went from right to wrong: {flaw}"
    return rig.accusation(spoiler, LastWords(text, Cause.SPOILS))
