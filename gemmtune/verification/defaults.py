"""Finds where the library's default is unsafe, in a run of its own that tunes nothing."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from gemmtune.consumers.consumer import ExportOptions
from gemmtune.errors import UnusableDeviceError
from gemmtune.fleet.processes.scratch import scratch_folder
from gemmtune.gemm import Identity, Shape, Solution
from gemmtune.inputs.workload import SourceContents
from gemmtune.ipc.messages import Settings
from gemmtune.journal.coverage import covered_layer
from gemmtune.journal.records import Quarantined
from gemmtune.journal.state import State
from gemmtune.sizes import Runs, Sizes
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.run import Request, run
from gemmtune.supervisor.scheduling.plan import Plan
from gemmtune.supervisor.scheduling.spans import spans_of
from gemmtune.text.errors import MAX_LISTED
from gemmtune.verification.check import InterruptedRunError


@dataclass
class UnsafeDefault:
    solution: Solution
    reason: str
    fault: Quarantined | None  # None if it only gave wrong numbers
    sizes: list[tuple[Shape, Runs]] = field(default_factory=list)  # of the shape's layer


@dataclass(frozen=True)
class DefaultsReport:
    identity: Identity
    sizes: int  # that were checked, over all layers
    kernels: int
    unsafe: list[UnsafeDefault]
    unchecked: dict[Shape, str]
    audit_left_out: list[str]
    may_be_unsafe_elsewhere: bool  # in a layer of which only single token counts were checked


def check_defaults(
    contents: SourceContents,
    up_to: int | None,
    settings: Settings,
    max_workers: int | None,
    listener: Listener,
) -> DefaultsReport:
    complete = partial(_plan_on_gpu, contents, up_to, settings.backend == "cpu")
    with scratch_folder() as folder:
        output = ExportOptions(folder / "defaults.csv")
        plan = Plan((), checks_defaults=True)
        ending = run(Request(plan, output, settings, max_workers, plan_on_gpu=complete), listener)
    if ending.interrupt:
        raise InterruptedRunError(ending.interrupt)
    return _report(ending.state)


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
    bounds = {layer.shape: layer.up_to for model in workload.models for layer in model.layers}
    wanted: dict[Shape, Sizes] = {}
    shapes = dict.fromkeys(last_calls)
    for shape in workload.shapes:
        layer = covered_layer(shape)
        bound = 0 if layer is None else bounds.get(layer, 0) if up_to is None else up_to
        if layer and bound:
            wanted.setdefault(layer, Sizes.between(1, bound))
            if shape in last_calls and shape.m <= bound:
                wanted[layer] -= Sizes.of([shape.m])
        if shape.m > bound:
            shapes[shape] = None
    return replace(plan, shapes=list(shapes), spans=spans_of(wanted))


def _report(state: State) -> DefaultsReport:
    assert state.identity
    unsafe: dict[str, UnsafeDefault] = {}
    latest = {(each.shape, each.sizes): each for each in state.checked_defaults}.values()
    by_layer: dict[tuple[str, Shape], list[tuple[int, int]]] = defaultdict(list)
    for checked in latest:
        shape, solution = checked.shape, checked.solution
        if state.allows(shape, solution):
            continue
        fault = state.entry_against(shape, solution)
        reason = str(fault.cause) if fault else state.rejected[shape][solution.index].reason
        unsafe.setdefault(solution.kernel, UnsafeDefault(solution, reason, fault))
        by_layer[solution.kernel, covered_layer(shape) or shape] += checked.sizes
    for (kernel, layer), runs in by_layer.items():
        unsafe[kernel].sizes.append((layer, _joined(runs)))
    swept = {covered_layer(span.shape) for span in state.started.spans} if state.started else set()
    judged = {each.shape for each in latest if each.sizes == ((each.shape.m,) * 2,)}
    return DefaultsReport(
        state.identity,
        sum(last - first + 1 for each in latest for first, last in each.sizes),
        len({each.solution.kernel for each in latest}),
        list(unsafe.values()),
        {shape: each.reason for shape, each in state.failures.items() if shape not in judged},
        list(dict.fromkeys(filter(None, (each.audit_left_out for each in latest)))),
        any(covered_layer(layer) and layer not in swept for _, layer in by_layer),
    )


def _joined(runs: Iterable[tuple[int, int]]) -> Runs:
    """Not through `Sizes`, since a listed M can be in the billions."""
    joined: list[tuple[int, int]] = []
    for first, last in sorted(runs):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return tuple(joined)
