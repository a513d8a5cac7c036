"""Verifies rows in a run of their own, so that they get all of its handling of crashes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemmtune.errors import UnusableDeviceError
from gemmtune.gemm import Device, Identity, Shape, kernel_id
from gemmtune.journal.state import State
from gemmtune.supervisor.errand import scratch_folder, survey
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.plan import Plan
from gemmtune.supervisor.run import Request, run
from gemmtune.verification.rows import ListedRow
from gemmtune.verification.triage import Judged, Standing, triage
from gemmtune.worker.messages import Claim, Devices, Settings

_GPU_LIBTYPES = ("hipblaslt", "cublaslt")


class InterruptedRunError(Exception):
    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


@dataclass(frozen=True)
class Verification:
    backend: str
    device: Device
    rows: list[Judged]
    state: State  # empty if no row was for this GPU

    @property
    def identity(self) -> Identity | None:
        return self.state.identity

    def having(self, standing: Standing) -> list[Judged]:
        return [judged for judged in self.rows if judged.standing is standing]


def verify(
    rows: Sequence[ListedRow],
    settings: Settings,
    max_workers: int | None,
    repair: bool,
    listener: Listener,
) -> Verification:
    with scratch_folder() as folder:
        found = survey(settings, folder / "logs")
        _note_assumptions(rows, found, settings, listener)
        device = found.devices[0]
        judged = list(triage(rows, found.backend, device))
        claimed = {_shape(each): each.row for each in judged if each.standing is None}
        settings = replace(settings, backend=found.backend)

        def hold(repair: bool) -> State:
            claims = {shape: Claim(row.index, row.kernel, repair) for shape, row in claimed.items()}
            plan = Plan(list(claims), audit=settings.audit, claims=claims)
            ending = run(Request(plan, folder / "tuned.csv", settings, max_workers), listener)
            if ending.interrupt:
                raise InterruptedRunError(ending.interrupt)
            return ending.state

        # A repair tells only what it found, so a first pass learns what was wrong.
        checked = state = hold(repair=False) if claimed else State()
        if repair and not all(map(checked.row, claimed)):
            state = hold(repair=True)
    judged = [each if each.standing else _judge(each, checked, state) for each in judged]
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


def _shape(judged: Judged) -> Shape:
    assert isinstance(judged.row.shape, Shape)
    return judged.row.shape


def _judge(judged: Judged, checked: State, final: State) -> Judged:
    shape = _shape(judged)
    upheld, result = checked.row(shape), final.row(shape)
    if upheld and result and upheld.solution == result.solution:
        return replace(judged, standing=Standing.GOOD, result=result)
    reason = checked.failures.get(shape, "its kernel failed while other rows were being mended")
    kernel = upheld and kernel_id(upheld.solution.kernel)
    fault = next((e for e in final.quarantine.values() if e.id == kernel or e.id in reason), None)
    if fault:
        reason = f"{fault.reason}; {reason}"
    return replace(judged, standing=Standing.BAD, reason=reason, result=result, fault=fault)
