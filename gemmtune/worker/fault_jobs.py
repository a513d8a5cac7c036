"""The jobs that find out what is to blame: controls, retrials, replays and rechecks."""

import random
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from gemmtune.backends.protocol import RefusedLaunchError
from gemmtune.gemm import LaunchSetup, Placement, Solution
from gemmtune.ipc.messages import Control, ExitReport, Recheck, Replay, Retrial, WorkerExitError
from gemmtune.journal.records import Cause
from gemmtune.worker.audit import REPEATS
from gemmtune.worker.launcher import Launcher

_MAPPED = (Placement.PAGE_END, Placement.PAGE_START, Placement.ACROSS_LINE, Placement.ABOVE_LINE)
_PAUSE_S, _LAST_PAUSE_S = 0.003, 0.05
_BATCH_LAUNCHES = 16
_CONTROL_LAUNCHES, _LONG_CONTROL_LAUNCHES = 16, 256
_LONGEST_RETRIAL_S = 60.0
_REPLAYED_IN_EVERY_PLACEMENT = 4
_MAX_SOLUTIONS_TRIED = 256
_HUNT_GROUPS = 32


def run_control(job: Control, launcher: Launcher) -> Solution | None:
    """The solution that passed, or None if the library has none left to try."""
    launcher.job_state.pause_s = _PAUSE_S
    solution_id = job.solution.index if job.solution else _find_control(launcher)
    if solution_id is None:
        return None
    if job.is_long:
        _check_every_placement(launcher, solution_id, None)
    else:
        _check(launcher, solution_id)
    _run_batches(
        launcher, solution_id, _LONG_CONTROL_LAUNCHES if job.is_long else _CONTROL_LAUNCHES
    )
    return launcher.solution(solution_id)


def run_retrial(job: Retrial, launcher: Launcher) -> None:
    launcher.job_state.pause_s, suspect = _PAUSE_S, job.solution.index
    victim = _find_control(launcher, but=job.solution.kernel) if job.spoils else None

    def check_victim() -> None:
        if victim is not None and (flaw := launcher.flaw(victim)):
            raise _exit_blaming_spoiler(suspect, victim, flaw, launcher)

    resized = _check_every_placement(launcher, suspect, job.setup)
    check_victim()
    _run_batches(resized, suspect, job.launches)
    check_victim()


def run_replay(job: Replay, launcher: Launcher) -> None:
    launcher.job_state.pause_s = job.pause_s
    for place, solution_id in enumerate(job.indices):
        # Coverage runs solutions at sizes where the span's own may not support them.
        sized = (
            launcher if launcher.may_run(solution_id) or not job.setup else launcher.at(job.setup.m)
        )
        if (
            sized.time_single_launch(solution_id) is not None
            and place < _REPLAYED_IN_EVERY_PLACEMENT
        ):
            # The audit runs few solutions, so only the latest can have been in it.
            for where, placement in _placements(launcher, job.setup):
                with suppress(RefusedLaunchError):
                    where.flaw(solution_id, placement)


def run_recheck(job: Recheck, launcher: Launcher) -> Solution | None:
    """The solution, if it is right here. A spoiled process stays spoiled, so each fresh worker
    narrows the hunt to one group."""
    victim, (resized, placement) = job.solution.index, _placements(launcher, job.setup)[0]
    find_flaw = partial(resized.flaw, victim, placement, REPEATS)
    if find_flaw():
        return None
    size = max(1, -(-len(job.launched_before) // _HUNT_GROUPS))
    for start in range(0, len(job.launched_before), size):
        candidates = job.launched_before[start : start + size]
        group = tuple(
            solution_id for solution_id in candidates if launcher.time(solution_id, 1) is not None
        )
        if group and (flaw := find_flaw()):
            if len(group) > 1:
                raise launcher.exit_blaming(victim, ExitReport(flaw, Cause.WRONG, group))
            raise _exit_blaming_spoiler(group[0], victim, flaw, launcher)
    return job.solution


def right_solutions(launcher: Launcher, first: Iterable[int] = ()) -> Iterator[int]:
    """One of each kernel that gives the right output now."""
    return (solution_id for solution_id, flaw in _try_kernels(launcher, first) if flaw is None)


def _try_kernels(
    launcher: Launcher, first: Iterable[int] = (), but: str = ""
) -> Iterator[tuple[int, str | None]]:
    # Shuffled, since neighbours in the library's order tend to share their bugs.
    space, seen = list(launcher.gemm.space), {but}
    random.Random(0).shuffle(space)
    for solution_id in filter(launcher.may_run, [*first, *launcher.gemm.suggested[:1], *space]):
        if (kernel := launcher.solution(solution_id).kernel) not in seen:
            seen.add(kernel)
            with suppress(RefusedLaunchError):
                yield solution_id, launcher.flaw(solution_id)
        if len(seen) == _MAX_SOLUTIONS_TRIED:
            return


def _find_control(launcher: Launcher, but: str = "") -> int | None:
    """One after which a second kernel is right too, since a spoiler is right itself."""
    right, last_wrong = None, None
    for solution_id, flaw in _try_kernels(launcher, but=but):
        if flaw:
            last_wrong = solution_id, flaw
        elif right is None:
            right, last_wrong = solution_id, None
        else:
            return right
    if last_wrong:
        solution_id, flaw = last_wrong
        before = () if right is None else (right,)
        raise launcher.exit_blaming(solution_id, ExitReport(flaw, Cause.WRONG, before))
    return right


def _placements(launcher: Launcher, setup: LaunchSetup | None) -> list[tuple[Launcher, Placement]]:
    """The recorded one first."""
    resized = launcher.at(setup.m) if setup else launcher
    possible = (Placement.PLAIN, *(() if resized.gemm.why_no_mapping() else _MAPPED))
    ordered = sorted(possible, key=lambda each: not (setup and each is setup.placement))
    return [(resized, placement) for placement in ordered]


def _check_every_placement(
    launcher: Launcher, solution_id: int, setup: LaunchSetup | None
) -> Launcher:
    for resized, placement in _placements(launcher, setup):
        _check(resized, solution_id, placement)
    return resized


def _check(launcher: Launcher, solution_id: int, placement: Placement = Placement.PLAIN) -> None:
    if flaw := launcher.flaw(solution_id, placement):
        raise launcher.exit_blaming(solution_id, ExitReport(flaw, Cause.WRONG))


def _run_batches(launcher: Launcher, solution_id: int, launches: int) -> None:
    """As a search does, since some GPUs and some kernels fail only under load."""
    give_up_at = time.monotonic() + _LONGEST_RETRIAL_S
    for _ in range(-(-launches // _BATCH_LAUNCHES)):
        launcher.time(solution_id, _BATCH_LAUNCHES)
        if time.monotonic() > give_up_at:
            break
    _check(launcher, solution_id)
    launcher.pause(solution_id, _LAST_PAUSE_S)


def _exit_blaming_spoiler(
    spoiler: int, victim: int, flaw: str, launcher: Launcher
) -> WorkerExitError:
    text = f"after it ran, solution {victim} went from right to wrong: {flaw}"
    return launcher.exit_blaming(spoiler, ExitReport(text, Cause.SPOILS))
