"""Holds a row of somebody's tuned file against the installed library."""

from contextlib import suppress

from gemmtune.backends.kernel_names import is_same_kernel
from gemmtune.consumers.entries import torch_workspace_bytes
from gemmtune.gemm import Solution, kernel_id
from gemmtune.ipc.in_flight import LOAD_DEADLINE_S
from gemmtune.ipc.messages import RowToVerify, Tune
from gemmtune.journal.records import Failed, Phase, Tuned
from gemmtune.search.race import Confirmation, confirm
from gemmtune.sizes import Sizes
from gemmtune.worker.clock_meters import is_faster_under_load, rested_meter
from gemmtune.worker.launcher import Launcher
from gemmtune.worker.routed_support import RoutedSupport
from gemmtune.worker.torch_build import torch_build
from gemmtune.worker.tuning import ShapeTuner

_SLOWER = 1.03  # beyond what timing the same solution twice can give


class _BadRowError(Exception):
    def __init__(self, reason: str, quarantined: str | None = None) -> None:
        self.reason, self.quarantined = reason, quarantined


def verify_row(job: Tune, row: RowToVerify, launcher: Launcher) -> Tuned | Failed:
    tuner = ShapeTuner(job, launcher)
    shadowed = {m for first, last in row.shadowed_sizes for m in range(first, last + 1)}
    tuner.routed = RoutedSupport(launcher, lambda m: not row.is_exact and m not in shadowed)
    tuner.checker.check_default()
    try:
        return _verified(row.index, row, tuner, launcher)
    except _BadRowError as error:
        if not row.repair:
            return Failed(job.shape, error.reason, error.quarantined)
    named = [i for i in launcher.gemm.space if row.kernel and _is_named(launcher.solution(i), row)]
    for solution_id in tuner.rank(named)[:1]:
        with suppress(_BadRowError):
            return _verified(solution_id, row, tuner, launcher)
    return tuner.search()


def _is_named(solution: Solution, row: RowToVerify) -> bool:
    return row.kernel in ("", solution.name) or is_same_kernel(row.kernel, solution.kernel)


def _verified(solution_id: int, row: RowToVerify, tuner: ShapeTuner, launcher: Launcher) -> Tuned:
    solution, checker = launcher.gemm.solution(solution_id), tuner.checker
    if solution is None:
        raise _BadRowError(f"this library build has no solution {solution_id} for these types")
    if not _is_named(solution, row):
        raise _BadRowError(f"solution {solution_id} now names another kernel: {solution.kernel}")
    if launcher.gemm.workspace_bytes(solution_id) is None:
        raise _BadRowError(f"solution {solution_id} is not supported for this shape")
    if not tuner.routed.serves(solution_id):
        m = tuner.routed.unsupported_at[solution_id]
        raise _BadRowError(
            f"solution {solution_id} is not supported at M={m}, which aiter pads to it"
        )
    if row.is_exact:
        _check_exact_sizes(solution_id, row, launcher)
    is_safe = checker.is_safe(solution_id, launcher.gemm.suggested)
    is_safe = is_safe and (row.is_exact or checker.serves_routed_sizes(solution_id))
    meter = rested_meter(launcher)
    typical_us = meter.time(solution_id, 1) if is_safe else None
    times = typical_us and confirm(
        meter, solution_id, checker.safe_default([solution_id]), typical_us
    )
    if not times:
        if launcher.is_quarantined(solution_id):
            kernel = kernel_id(solution.kernel)
            raise _BadRowError(f"its kernel is in quarantine as {kernel}", kernel)
        raise _BadRowError(
            launcher.rejected.get(solution_id, f"solution {solution_id} cannot be timed")
        )
    if figures := _figures_if_slower(times):
        _blame_for_slowness(solution_id, figures, times.time_us, tuner, launcher)
    return tuner.result(tuner.pick(solution_id, times.time_us), times.default_time_us)


def _check_exact_sizes(solution_id: int, row: RowToVerify, launcher: Launcher) -> None:
    """Where the workspace does not suffice, TunableOp launches nothing and says nothing."""
    limit_bytes = torch_workspace_bytes(torch_build(launcher))
    launcher.worker.in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
    for m in (launcher.shape.m, *Sizes.of_runs(row.further_sizes)):
        if (needs_bytes := launcher.gemm.supported_at(m, [solution_id]).get(solution_id)) is None:
            raise _BadRowError(f"solution {solution_id} is not supported at M={m}")
        if needs_bytes >= limit_bytes:
            figures = f"{needs_bytes >> 10} KiB at M={m}, and torch gives {limit_bytes >> 10}"
            raise _BadRowError(f"solution {solution_id} needs a workspace of {figures}")


def _figures_if_slower(times: Confirmation | None) -> str | None:
    if times and times.default_time_us and times.time_us > times.default_time_us * _SLOWER:
        return f"{times.time_us:.2f} against {times.default_time_us:.2f} us"
    return None


def _blame_for_slowness(
    solution_id: int, figures: str, time_us: float, tuner: ShapeTuner, launcher: Launcher
) -> None:
    """Only a solution that could take the row makes it a bad one."""
    suggested, checker = launcher.gemm.suggested, tuner.checker
    rival = next(
        (i for i in suggested if tuner.routed.serves(i) and checker.is_safe(i, suggested)),
        solution_id,
    )
    if rival == solution_id or is_faster_under_load(launcher, solution_id, rival, time_us):
        return
    if rival == checker.default:
        raise _BadRowError(f"slower than the default: {figures}")
    if again := _figures_if_slower(confirm(rested_meter(launcher), solution_id, rival, time_us)):
        raise _BadRowError(f"slower than the library's first pick that could serve it: {again}")
