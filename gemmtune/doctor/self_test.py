"""The self-test tries what only a real GPU can prove: real kernels, timings and faults."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from gemmtune.consumers.consumer import ExportOptions
from gemmtune.doctor.gpu_checks import visit
from gemmtune.doctor.probe import go_out_of_bounds, probe
from gemmtune.errors import UnusableDeviceError
from gemmtune.fault_address import explain
from gemmtune.gemm import DType, Layout, Scale, Shape
from gemmtune.ipc.messages import Death, Devices, Probed, Settings
from gemmtune.journal.codes import Cause
from gemmtune.journal.state import State
from gemmtune.machine.checks import Finding, ok, problem, warning
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.plan import Plan
from gemmtune.supervisor.run import Request, run

_SEND = "Send us this report."


def self_test(found: Devices, settings: Settings, folder: Path) -> Iterator[Finding]:
    """Tunes a few small shapes of every kind, then causes two faults, and yields the findings."""
    required, optional = _shapes(found.devices[0].gfx)
    request = Request(
        Plan([*required, *optional]), ExportOptions(folder / "self-test.csv"), settings
    )
    try:
        ending = run(request, Listener())
    except UnusableDeviceError as error:
        yield problem("tuning", str(error), _SEND)
        return
    if ending.interrupt:
        raise KeyboardInterrupt
    for shape in (*required, *optional):
        yield _shape_finding(shape, ending.state, is_required=shape in required)
    for entry in ending.state.quarantine.values():
        text = f"{entry.cause} at {entry.shape} in {entry.solution.kernel}: {entry.message}"
        yield warning("kernel", text, f"`gemmtune repro {entry.id}` prints a bug report.")
    for retired in ending.state.retired:
        yield problem("tuning", f"{retired.device} was retired: {retired.reason}", _SEND)
    if any(not row.audit.left_out for row in ending.state.row_results()):
        yield from _fault_drill(found, settings, folder)
    else:
        yield warning("fault", "none was staged, since memory cannot be mapped", _SEND)


def _shapes(gfx: str) -> tuple[list[Shape], list[Shape]]:
    """Returns the shapes that every build must serve, and those that only some builds do."""
    plain = Shape(32, 128, 256, DType.FP16, DType.FP16)
    bf16 = replace(plain, dtype=DType.BF16, out_dtype=DType.BF16)
    fp8 = replace(bf16, dtype=DType.FP8_FNUZ if gfx == "gfx942" else DType.FP8)
    required = [replace(plain, layout=layout) for layout in Layout]
    required.append(replace(bf16, bias=True))
    optional = [
        replace(bf16, m=31, k=4096, out_dtype=DType.FP32),
        replace(bf16, batch=2, lda=264),
        replace(bf16, preshuffled=True),
        replace(fp8, scale=Scale.TENSOR),
        replace(fp8, scale=Scale.ROW),
    ]
    return required, optional


def _shape_finding(shape: Shape, state: State, is_required: bool) -> Finding:
    """Says how one shape was tuned, or why it was not."""
    rejections = [each for each in state.rejections() if each.shape == shape]
    if (row := state.result(shape)) is None:
        failure = state.failures.get(shape)
        text = f"{shape}: {failure.reason if failure else 'no result'}"
        if is_required or rejections:
            return problem("tuning", text, _SEND)
        return warning("tuning", text, "This matters only if you serve such GEMMs.")
    default = f"{row.default_time_us:.2f} us" if row.default_time_us else "unsafe"
    search = row.search
    text = (
        f"{shape}: {row.time_us:.2f} us (default {default}), "
        f"{search.solutions_timed} of {search.solutions} solutions timed with "
        f"{search.timing_method} in {search.duration_s:.1f} s"
    )
    if rejections:
        return warning("tuning", f"{text}; rejected: {rejections[0].reason}", _SEND)
    return ok("tuning", text)


def _fault_drill(found: Devices, settings: Settings, logs: Path) -> Iterator[Finding]:
    """Causes two memory faults, and checks that they leave no dump and a working GPU."""
    device, dumps_before = found.devices[0], _dumps()
    for operand, access in (("B", "a read of"), ("D", "a store to")):
        role = partial(go_out_of_bounds, operand)
        death = visit(role, found.backend, [device], settings, logs)[device]
        assert isinstance(death, Death)
        yield staged_fault_finding(f"{access} an unmapped page", death)
    if dumps := _dumps() - dumps_before:
        yield problem("fault", f"it left {', '.join(sorted(dumps))}", f"Delete that. {_SEND}")
    after = visit(probe, found.backend, [device], settings, logs)[device]
    if isinstance(after, Probed) and not after.flaw:
        yield ok("fault", f"{device} works after the fault")
    else:
        cause = after.flaw if isinstance(after, Probed) else after
        yield problem("fault", f"{device} fails after the fault: {cause}", _SEND)


def staged_fault_finding(what: str, death: Death) -> Finding:
    """Says whether a fault that was caused on purpose could be traced to its kernel."""
    if death.cause is not Cause.MEMORY_FAULT:
        return problem("fault", f"{what} ended as {death}", _SEND)
    when = "before the wait returned"
    if death.solution is None:
        when = f"about {death.since_launch_s * 1e3:.2f} ms after the wait had returned"
    explanation = explain(death.message, death.setup) or "the message has no address"
    text = f"{what} was caught {when} ({death}); {explanation}"
    if death.solution or death.predecessors:
        return ok("fault", text)
    return warning("fault", text, f"That is too late to be traced to its kernel. {_SEND}")


def _dumps() -> set[str]:
    """Returns the names of the core dumps in the current folder."""
    return {
        path.name for pattern in ("gpucore*", "core", "core.*") for path in Path().glob(pattern)
    }
