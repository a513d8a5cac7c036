"""Finds where the library's default is unsafe, in a run of its own that tunes nothing."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from gemmtune.consumers.consumer import ExportOptions
from gemmtune.errors import InterruptedRunError, UnusableDeviceError
from gemmtune.fleet.local import LocalFleet
from gemmtune.fleet.processes.scratch import scratch_folder
from gemmtune.gemm import Identity, Shape, Solution
from gemmtune.inputs.shape_collector import LeftOut
from gemmtune.inputs.workload import SourceContents
from gemmtune.ipc.messages import Settings
from gemmtune.journal.records import Quarantined, Rejected
from gemmtune.journal.state import State
from gemmtune.layers import Layer, token_count
from gemmtune.sizes import Runs, Sizes, count_sizes, joined_runs
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.plan import Plan, cut_into_jobs, layer_bounds, without_shapes
from gemmtune.supervisor.run import Request, run
from gemmtune.text.errors import MAX_LISTED
from gemmtune.verdicts import VerdictKind


@dataclass
class UnsafeDefault:
    """A kernel that the library picks by itself, or that a log names, and that is unsafe there."""

    solution: Solution
    reason: str
    fault: Quarantined | None  # None if it is in no quarantine, as when it is only imprecise
    sizes: list[tuple[Layer, Runs]] = field(default_factory=list)  # where it is the default
    recorded_at: list[Shape] = field(default_factory=list)  # where a log says that it ran instead


@dataclass(frozen=True)
class DefaultsReport:
    """What `gemmtune check` has found."""

    identity: Identity
    sizes: int  # that were checked, over all layers
    kernels: int
    unsafe: list[UnsafeDefault]
    unsafe_shapes: dict[Shape, Rejected]  # where every kernel is wrong or faults
    unchecked: dict[Shape, str]
    left_out: list[LeftOut]  # calls of a list or a log that gemmtune cannot run
    audit_left_out: list[str]


def check_defaults(
    read_sources: Callable[[], SourceContents],
    up_to: int | None,
    settings: Settings,
    max_workers: int | None,
    listener: Listener,
) -> DefaultsReport:
    """Checks the defaults of the sources' shapes, in a run whose journal is thrown away."""
    with (
        scratch_folder() as folder,
        closing(LocalFleet(settings, max_workers, folder / "logs", listener.notice)) as fleet,
    ):
        fleet.start_importing()  # this takes seconds, and so does the first reading of a model
        contents = read_sources()
        request = Request(
            Plan((), checks_defaults=True),
            ExportOptions(folder / "defaults.csv"),
            settings,
            plan_on_gpu=partial(_plan_on_gpu, contents, up_to, settings.backend == "cpu"),
        )
        ending = run(request, listener, open_fleet=lambda *_: nullcontext(fleet))
    if ending.interrupt:
        raise InterruptedRunError(ending.interrupt)
    return _report(ending.state, contents)


def _plan_on_gpu(
    contents: SourceContents,
    up_to: int | None,
    may_use_cpu: bool,
    plan: Plan,
    gfx: str,
    listener: Listener,
) -> Plan:
    if gfx == "cpu" and not may_use_cpu:
        raise UnusableDeviceError(
            "no GPU was found, so nothing can be checked. Run this where the server runs."
        )
    for remark in contents.remarks_on_gpu(gfx, MAX_LISTED):
        listener.notice(remark)
    workload, last_calls = contents.workload(gfx), contents.last_calls(gfx)
    bounds = layer_bounds(workload.models, workload.logged_up_to)
    wanted: dict[Layer, Sizes] = {}
    shapes = dict.fromkeys(last_calls)
    for shape in workload.shapes:
        layer, bound = Layer.of(shape), 0
        if layer.can_be_covered:
            bound = bounds.get(layer, 0) if up_to is None else up_to
        if bound:
            wanted.setdefault(layer, Sizes.between(1, bound))
        if token_count(shape) > bound or shape in workload.recorded_solutions:
            shapes[shape] = None
    return replace(
        plan,
        shapes=list(shapes),
        sizes=cut_into_jobs(without_shapes(wanted, shapes)),
        recorded_solutions=workload.recorded_solutions,
    )


def _report(state: State, contents: SourceContents) -> DefaultsReport:
    assert state.identity and state.started
    latest = {(each.shape, each.runs, each.solution): each for each in state.checked_defaults}
    checks = list(latest.values())
    unsafe_shapes: dict[Shape, Rejected] = {}
    for rejection in state.rejections():
        if rejection.kind.is_against_shape:
            unsafe_shapes.setdefault(rejection.launched_shape, rejection)
    unsafe: dict[str, UnsafeDefault] = {}
    by_layer: dict[tuple[str, Layer], list[tuple[int, int]]] = defaultdict(list)
    for checked in checks:
        shape, solution = checked.shape, checked.solution
        verdict = state.verdict_against(shape, solution)
        if verdict is None or verdict.kind.is_against_shape:
            continue
        fault, reason = state.entry_against(shape, solution), verdict.reason
        if fault and verdict.kind in (VerdictKind.FAULTED, VerdictKind.HUNG):
            reason = str(fault.cause)
        unsafe.setdefault(solution.kernel, UnsafeDefault(solution, reason, fault))
        if checked.is_recorded:
            unsafe[solution.kernel].recorded_at.append(shape)
        else:
            by_layer[solution.kernel, Layer.of(shape)] += checked.runs
    for (kernel, layer), runs in by_layer.items():
        unsafe[kernel].sizes.append((layer, joined_runs(runs)))

    of_defaults = [each for each in checks if not each.is_recorded]
    judged = {each.shape for each in of_defaults if each.is_of_one_shape}
    further_unsafe = unsafe_shapes.keys() - judged
    judged |= further_unsafe
    return DefaultsReport(
        identity=state.identity,
        sizes=sum(count_sizes(each.runs) for each in of_defaults) + len(further_unsafe),
        kernels=len({each.solution.kernel for each in checks}),
        unsafe=list(unsafe.values()),
        unsafe_shapes=unsafe_shapes,
        unchecked={
            failure.shape: failure.reason
            for failure in state.failures.values()
            if failure.sizes or failure.shape not in judged
        },
        # A model's have no line. They never reach the library, so they have no default.
        left_out=[item for item in contents.workload(state.identity.gfx).left_out if item.line],
        audit_left_out=list(dict.fromkeys(filter(None, (each.audit_left_out for each in checks)))),
    )
