"""One tuning run, from the lock to the last row."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gemmtune.errors import GemmtuneError
from gemmtune.journal.files import RunFiles
from gemmtune.journal.lock import timestamp
from gemmtune.journal.state import State
from gemmtune.journal.store import Journal, open_journal
from gemmtune.outcomes import Started, Stopped
from gemmtune.supervisor.cluster.connection import connected
from gemmtune.supervisor.coordinator import Coordinator
from gemmtune.supervisor.fleet import Fleet
from gemmtune.supervisor.interrupts import catching_interrupts
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.machine import Machine
from gemmtune.supervisor.plan import Plan
from gemmtune.supervisor.publisher import Publisher
from gemmtune.supervisor.recollection import Recollection
from gemmtune.worker.messages import Settings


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


OpenFleet = Callable[[Request, Journal, Listener], AbstractContextManager[Fleet]]


@contextmanager
def _open_fleet(request: Request, journal: Journal, listener: Listener) -> Iterator[Fleet]:
    settings, logs, state = request.settings, journal.files.logs, journal.state
    if request.ray_address is None:
        with closing(Machine(settings, request.max_workers, logs, listener)) as machine:
            yield machine
        return
    with connected(request.ray_address, settings, logs, listener) as settings:
        from gemmtune.supervisor.cluster.cluster import Cluster  # imports Ray

        identity = state.identity if state.holds_findings else None
        with closing(Cluster(settings, request.max_workers, identity, listener)) as cluster:
            yield cluster


def run(request: Request, listener: Listener, open_fleet: OpenFleet = _open_fleet) -> Ending:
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
            with open_fleet(request, journal, listener) as fleet:
                _supervise(request, journal, fleet, publisher, listener, lambda: bool(interrupts))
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
    fleet: Fleet,
    publisher: Publisher,
    listener: Listener,
    interrupted: Callable[[], bool],
) -> None:
    plan = request.plan
    out_of_time_at = time.monotonic() + (math.inf if plan.budget_s is None else plan.budget_s)
    if (muster := fleet.muster(interrupted)) is None:
        return
    identity, devices = muster.identity, muster.devices
    journal.adopt(identity)
    shapes = publisher.shapes_to_tune(identity)
    calls = tuple(plan.calls.get(shape, 0) for shape in shapes) if plan.calls else ()
    skipped = len(plan.shapes) - len(shapes)
    journal.append(Started(timestamp(), tuple(shapes), skipped, muster.boot_id, calls))
    listener.notice(
        f"{'Checking' if plan.claims else 'Tuning'} with {identity.backend} "
        f"{identity.library_version} on {len(devices)} x {identity.model} ({identity.gfx})."
    )
    recollection = Recollection(journal, identity, listener)
    coordinator = Coordinator(fleet, devices, journal, replace(plan, shapes=shapes), listener)
    coordinator.handle(muster.events)
    while not coordinator.is_done and not interrupted():
        if time.monotonic() > out_of_time_at and coordinator.is_covered:
            listener.notice("The time is up. The same command goes on from here.")
            break
        recollection.update()
        publisher.publish_if_due()
        coordinator.handle(fleet.events())
    recollection.update()
    coordinator.checkpoint()
