"""One tuning run, from the lock to the last row."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from gemmtune.errors import GemmtuneError, UnusableDeviceError
from gemmtune.gemm import Device, Identity, Shape
from gemmtune.journal.files import RunFiles
from gemmtune.journal.lock import timestamp
from gemmtune.journal.state import State
from gemmtune.journal.store import Journal, open_journal
from gemmtune.outcomes import Started
from gemmtune.supervisor.coordinator import Coordinator
from gemmtune.supervisor.interrupts import catching_interrupts
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.pool import Event, Pool
from gemmtune.supervisor.publisher import Publisher
from gemmtune.supervisor.verdict import Death
from gemmtune.worker.messages import Cause, Devices, Ready, Settings


@dataclass(frozen=True)
class Request:
    shapes: Sequence[Shape]
    output: Path
    settings: Settings
    max_workers: int | None = None
    replace_foreign_rows: bool = False


@dataclass(frozen=True)
class Ending:
    state: State
    rows_written: int
    interrupt: int | None  # the signal's number


def run(request: Request, listener: Listener) -> Ending:
    files = RunFiles.of(request.output)
    with catching_interrupts() as interrupts, open_journal(files) as journal:
        state = journal.state
        if state.damaged_lines:
            lines = ", ".join(map(str, state.damaged_lines))
            listener.notice(
                f"{files.journal}: passing over damaged line {lines}; the rest is kept."
            )
        publisher = Publisher(files.output, state, request.shapes, request.replace_foreign_rows)
        try:
            with closing(Pool(request.settings, files.logs)) as pool:
                _supervise(request, journal, pool, publisher, listener, lambda: bool(interrupts))
        except GemmtuneError:
            if state.holds_findings:
                with suppress(GemmtuneError):
                    publisher.publish()
            raise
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
    journal.append(Started(timestamp(), tuple(shapes), len(request.shapes) - len(shapes)))
    listener.notice(
        f"Tuning with {identity.backend} {identity.library_version} on "
        f"{len(devices)} x {identity.model} ({identity.gfx})."
    )
    coordinator = Coordinator(pool, devices, journal, shapes, listener)
    coordinator.handle(events)
    while not coordinator.is_done and not interrupted():
        publisher.publish_if_due()
        coordinator.handle(pool.events())
    coordinator.checkpoint()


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
