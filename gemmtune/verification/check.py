"""Verifies rows in a run of their own, so that they get all of its handling of crashes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemmtune.errors import UnusableDeviceError
from gemmtune.fleet.processes.pool import scratch_folder, visible_devices
from gemmtune.formats.aiter.rows import HEADER, format_row, join_cells, key_of
from gemmtune.formats.export import ExportOptions
from gemmtune.formats.hipblaslt.kernel_names import is_same_kernel
from gemmtune.gemm import Device, kernel_id
from gemmtune.ipc.messages import Devices, RowToVerify, Settings
from gemmtune.journal.state import State
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.run import Request, run
from gemmtune.supervisor.scheduling.plan import Plan
from gemmtune.verification.rows import ListedRow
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

    def having(self, status: RowStatus) -> list[Judged]:
        return [judged for judged in self.rows if judged.status is status]


def verify(
    rows: Sequence[ListedRow],
    settings: Settings,
    max_workers: int | None,
    repair: bool,
    listener: Listener,
) -> Verification:
    with scratch_folder() as folder:
        found = visible_devices(settings, folder / "logs")
        _note_assumptions(rows, found, settings, listener)
        device = found.devices[0]
        judged = list(triage(rows, found.backend, device))
        to_verify = {j.row.shape: j.row for j in judged if j.row.shape and j.status is None}
        settings = replace(settings, backend=found.backend)

        def run_once(repair: bool) -> State:
            rows_to_verify = {
                shape: RowToVerify(row.index, row.kernel, repair)
                for shape, row in to_verify.items()
            }
            plan = Plan(list(rows_to_verify), rows_to_verify=rows_to_verify)
            output = ExportOptions(folder / "tuned.csv")
            ending = run(Request(plan, output, settings, max_workers), listener)
            if ending.interrupt:
                raise InterruptedRunError(ending.interrupt)
            return ending.state

        # A repair tells only what it found, so a first pass learns what was wrong.
        checked = state = run_once(repair=False) if to_verify else State()
        if repair and not all(map(checked.row, to_verify)):
            state = run_once(repair=True)
    judged = [each if each.status else _judge(each, checked, state) for each in judged]
    return Verification(found.backend, device, judged, state)


def _note_assumptions(
    rows: Sequence[ListedRow], found: Devices, settings: Settings, listener: Listener
) -> None:
    needs_gpu = sum(row.cells["libtype"] in _GPU_LIBTYPES for row in rows)
    if needs_gpu and found.backend == "cpu" and settings.backend == "auto":
        # An image is often built with no GPU, and such a gate must not look as if it had passed.
        raise UnusableDeviceError(
            f"no GPU was found, so the {needs_gpu} rows that need one cannot be checked. "
            "Run this on the GPU and with the library that will serve them."
        )
    ours, device = [row for row in rows if row.cells["libtype"] == found.backend], found.devices[0]
    if unplaced := sum(
        not row.cells["gfx"] and row.cells["cu_num"] in ("", str(device.cu_num)) for row in ours
    ):
        listener.notice(
            f"{unplaced} rows name no gfx, as in older files. They are taken as meant for this "
            f"GPU ({device.gfx}, {device.cu_num} CUs)."
        )
    if nameless := sum(not row.kernel for row in ours):
        listener.notice(
            f"{nameless} rows name no kernel, so each is judged by what its index means now."
        )


def _judge(judged: Judged, checked: State, final: State) -> Judged:
    shape = judged.row.shape
    assert shape
    verified, result = checked.row(shape), final.row(shape)
    if verified and result and verified.solution == result.solution:
        return replace(judged, status=RowStatus.GOOD, result=result)
    failure = checked.failures.get(shape)
    reason = failure.reason if failure else "its kernel failed while other rows were being mended"
    kernel = kernel_id(verified.solution.kernel) if verified else failure and failure.quarantined
    if fault := final.quarantine.get(kernel or ""):
        reason = f"{fault.cause}; {reason}"
    return replace(judged, status=RowStatus.BAD, reason=reason, result=result, fault=fault)


def mended_text(verification: Verification) -> str:
    """For --fix: the rows in their old order. A bad one that nothing replaces is dropped."""
    lines, identity = [HEADER], verification.state.identity
    for judged in verification.rows:
        if (result := judged.result) and identity:
            lines.append(
                format_row(key_of(identity, result.shape), identity.backend, result.winner)
            )
        elif judged.status is RowStatus.NOT_CHECKED and not judged.repeats_key:
            lines.append(join_cells(judged.row.cells.values()))
    return "\n".join([*lines, ""])


def remedy(judged: Judged) -> str:
    """What that file holds in place of a bad row."""
    if judged.result is None:
        return "removed"
    solution = judged.result.solution
    listed = judged.row.kernel
    has_that_name = listed == solution.name or is_same_kernel(listed, solution.kernel)
    return "found by name" if has_that_name else "tuned again"
