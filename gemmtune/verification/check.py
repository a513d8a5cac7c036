"""Verifies rows in a run of their own, so that they get all of its handling of crashes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemmtune.consumers.consumer import ExportOptions
from gemmtune.errors import UnusableDeviceError
from gemmtune.fleet.processes.pool import visible_devices
from gemmtune.fleet.processes.scratch import scratch_folder
from gemmtune.gemm import Device, kernel_id
from gemmtune.ipc.messages import Devices, Settings
from gemmtune.journal.files import RunFiles
from gemmtune.journal.state import State
from gemmtune.plural import counted
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.plan import Plan
from gemmtune.supervisor.run import Request, run
from gemmtune.text.errors import quoted
from gemmtune.verification.plans import plan_to_check, plan_to_repair
from gemmtune.verification.rows import ListedRow, Listing
from gemmtune.verification.triage import Judged, RowStatus, triage

_GPU_LIBTYPES = ("hipblaslt", "cublaslt")


class InterruptedRunError(Exception):
    """Its argument is the signal's number."""


@dataclass(frozen=True)
class Verification:
    backend: str
    device: Device
    rows: list[Judged]
    state: State  # empty if no row was for this GPU
    journal: bytes  # that state's, if rows were to be repaired
    why_ignored: str | None  # by its consumer, as a whole

    def having(self, status: RowStatus) -> list[Judged]:
        return [judged for judged in self.rows if judged.status is status]


def verify(
    listing: Listing, settings: Settings, max_workers: int | None, repair: bool, listener: Listener
) -> Verification:
    with scratch_folder() as folder:
        found = visible_devices(settings, folder / "logs")
        _note_assumptions(listing.rows, found, settings, listener)
        device, files = found.devices[0], RunFiles.of(folder / "tuned.csv")
        judged = list(triage(listing.rows, found.backend, device))
        ours = [each.row for each in judged if each.status is None]
        settings = replace(settings, backend=found.backend)

        def run_once(plan: Plan) -> State:
            ending = run(
                Request(plan, ExportOptions(files.output), settings, max_workers), listener
            )
            if ending.interrupt:
                raise InterruptedRunError(ending.interrupt)
            return ending.state

        # A repair tells only what it found, so a first pass learns what was wrong.
        first = plan_to_check(ours, listing.rows, will_repair=repair)
        checked = state = run_once(first) if ours else State()
        if repair and ours:
            second = plan_to_repair(first, ours, listing.journal)
            if second.sizes or second.models or not all(map(checked.result, first.shapes)):
                state = run_once(second)
        journal = files.journal.read_bytes() if repair and ours else b""
    rows = _with_verdicts(judged, checked, state)
    return Verification(found.backend, device, rows, state, journal, _why_ignored(listing, state))


def _with_verdicts(judged: list[Judged], checked: State, final: State) -> list[Judged]:
    were_run = {
        each.row.shape: _judge(each, checked, final)
        for each in judged
        if not (each.status or each.row.between)
    }

    def verdict(each: Judged) -> Judged:
        ends = [were_run[shape] for shape in each.row.between or [each.row.shape]]
        return replace(max(ends, key=lambda end: end.status is RowStatus.BAD), row=each.row)

    return [each if each.status else verdict(each) for each in judged]


def _why_ignored(listing: Listing, state: State) -> str | None:
    if state.identity and listing.revision is not None:
        revision = state.identity.library_version.partition("-")[2]
        if listing.revision != revision:
            return (
                f'it is for revision {quoted(listing.revision)}, and this library is "{revision}"'
            )
    if state.torch and listing.validators is not None:
        theirs, ours = listing.validators, state.torch.validators
        if differing := [key for key in ours | theirs if ours.get(key) != theirs.get(key)]:
            return f"its validator {quoted(differing[0])} is not this torch's"
    return None


def _note_assumptions(
    rows: Sequence[ListedRow], found: Devices, settings: Settings, listener: Listener
) -> None:
    needs_gpu = sum(row.cells["libtype"] in _GPU_LIBTYPES for row in rows)
    if needs_gpu and found.backend == "cpu" and settings.backend == "auto":
        # An image is often built with no GPU, and such a gate must not look as if it had passed.
        raise UnusableDeviceError(
            f"no GPU was found, so {counted(needs_gpu, 'row')} for one cannot be checked. "
            "Run this on the GPU and with the library that will serve them."
        )
    ours, device = [row for row in rows if row.cells["libtype"] == found.backend], found.devices[0]
    if unplaced := sum(
        not row.cells["gfx"] and row.cells["cu_num"] in ("", str(device.cu_num)) for row in ours
    ):
        listener.notice(
            f"No gfx is named in {counted(unplaced, 'row')}, as in older files. Each is taken as "
            f"meant for this GPU ({device.gfx}, {device.cu_num} CUs)."
        )
    if nameless := sum(not row.kernel for row in ours):
        listener.notice(
            f"No kernel is named in {counted(nameless, 'row')}, so each is judged by what its "
            "index means now."
        )


def _judge(judged: Judged, checked: State, final: State) -> Judged:
    shape = judged.row.shape
    assert shape
    verified, result = checked.result(shape), final.result(shape)
    if verified and result and verified.solution == result.solution:
        return replace(judged, status=RowStatus.GOOD, result=result)
    failure = checked.failures.get(shape)
    reason = failure.reason if failure else "its kernel failed while other rows were being mended"
    kernel = kernel_id(verified.solution.kernel) if verified else failure and failure.quarantined
    if fault := final.quarantine.get(kernel or ""):
        reason = f"{fault.cause}; {reason}"
    return replace(judged, status=RowStatus.BAD, reason=reason, result=result, fault=fault)
