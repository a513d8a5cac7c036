"""One tuning run, from the lock to the last row."""

import math
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gemmtune.errors import GemmtuneError, UnusableDeviceError
from gemmtune.gemm import Device, Identity
from gemmtune.journal.files import RunFiles
from gemmtune.journal.lock import timestamp
from gemmtune.journal.state import State
from gemmtune.journal.store import Journal, open_journal
from gemmtune.outcomes import Started, Stopped
from gemmtune.supervisor.coordinator import Coordinator
from gemmtune.supervisor.interrupts import catching_interrupts
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.plan import Plan
from gemmtune.supervisor.pool import Event, Pool
from gemmtune.supervisor.publisher import Publisher
from gemmtune.supervisor.recollection import Recollection
from gemmtune.supervisor.verdict import Death
from gemmtune.worker.messages import Cause, Devices, Ready, Settings


@dataclass(frozen=True)
class Request:
    plan: Plan
    output: Path
    settings: Settings
    max_workers: int | None = None
    replace_foreign_rows: bool = False
    ray_address: str | None = None  # "auto": the running cluster, else a local one


@dataclass(frozen=True)
class Ending:
    state: State
    rows_written: int
    interrupt: int | None  # the signal's number


def run(request: Request, listener: Listener) -> Ending:
    files = RunFiles.of(request.output)
    with catching_interrupts() as interrupts, open_journal(files) as journal:
        state, started_before = journal.state, journal.state.started
        if state.damaged_lines:
            lines = ", ".join(map(str, state.damaged_lines))
            listener.notice(
                f"{files.journal}: passing over damaged line {lines}; the rest is kept."
            )
        publisher = Publisher(
            files.output, state, request.plan.shapes, request.replace_foreign_rows
        )
        try:
            with closing(Pool(request.settings, files.logs)) as pool:
                _supervise(request, journal, pool, publisher, listener, lambda: bool(interrupts))
        except GemmtuneError:
            if state.holds_findings:
                with suppress(GemmtuneError):
                    publisher.publish()
            raise
        finally:
            if state.started is not started_before:
                with suppress(GemmtuneError):
                    journal.append(Stopped())
        publisher.publish()
        return Ending(state, publisher.rows_written, next(iter(interrupts), None))


def _supervise(
    request: Request,
    journal: Journal,
    pool: Pool,
    publisher: Publisher,
    listener: Listener,
    interrupted: Callable[[], bool],
) -> None:
    plan = request.plan
    out_of_time_at = time.monotonic() + (math.inf if plan.budget_s is None else plan.budget_s)
    if (found := pool.survey(interrupted)) is None:
        return
    devices = _choose_devices(found, request, listener)
    pool.worker_count = len(devices)
    for device in devices:
        pool.start(device)
    identity, events = _await_identity(pool, devices, journal.files, interrupted)
    if identity is None:
        return
    journal.adopt(identity)
    shapes = publisher.shapes_to_tune(identity)
    calls = tuple(plan.calls.get(shape, 0) for shape in shapes) if plan.calls else ()
    skipped = len(plan.shapes) - len(shapes)
    journal.append(Started(timestamp(), tuple(shapes), skipped, _boot_id(), calls))
    listener.notice(
        f"Tuning with {identity.backend} {identity.library_version} on "
        f"{len(devices)} x {identity.model} ({identity.gfx})."
    )
    recollection = Recollection(journal, identity, listener)
    coordinator = Coordinator(pool, devices, journal, replace(plan, shapes=shapes), listener)
    coordinator.handle(events)
    while not coordinator.is_done and not interrupted():
        if time.monotonic() > out_of_time_at and coordinator.is_covered:
            listener.notice("The time is up. The same command goes on from here.")
            break
        recollection.update()
        publisher.publish_if_due()
        coordinator.handle(pool.events())
    recollection.update()
    coordinator.checkpoint()


def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def _choose_devices(found: Devices, request: Request, listener: Listener) -> list[Device]:
    kind = "core" if found.backend == "cpu" else "GPU"
    if found.backend == "cpu" and request.settings.backend == "auto":
        listener.notice("No GPU found, so tuning on the CPU.")
    if (wanted := request.max_workers) and wanted > len(found.devices):
        listener.notice(
            f"--mp {wanted} is more than there are {kind}s; using all {len(found.devices)}."
        )
    devices = list(found.devices[:wanted])
    if len({(device.model, device.gfx, device.cu_num) for device in devices}) > 1:
        models = "; ".join(
            f"{each}: {each.model}, {each.gfx}, {each.cu_num} CUs" for each in devices
        )
        mask = "ROCR_VISIBLE_DEVICES" if found.backend == "hipblaslt" else "CUDA_VISIBLE_DEVICES"
        raise UnusableDeviceError(
            f"the GPUs differ ({models}). Choose those of one kind with {mask}."
        )
    return devices


def _await_identity(
    pool: Pool, devices: list[Device], files: RunFiles, interrupted: Callable[[], bool]
) -> tuple[Identity | None, list[Event]]:
    """Holds events back until one worker is ready. If none gets there, that is one error."""
    events: list[Event] = []
    while not interrupted():
        events += pool.events()
        for _, event in events:
            if isinstance(event, Ready):
                return event.identity, events
        deaths = [event for _, event in events if isinstance(event, Death)]
        if len(deaths) == len(devices):
            if deaths[0].cause is Cause.UNUSABLE:
                raise UnusableDeviceError(deaths[0].message)
            raise UnusableDeviceError(
                f"no worker could open its GPU ({deaths[0]}); see {files.logs}"
            )
    return None, events
