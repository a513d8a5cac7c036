"""One tuning run, from the lock to the last row."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, replace

from gemmtune.consumers.consumer import ExportOptions
from gemmtune.errors import GemmtuneError
from gemmtune.exports.publisher import Publisher, WrittenExport
from gemmtune.fleet.local import LocalFleet
from gemmtune.fleet.protocol import Fleet, FleetStart
from gemmtune.fleet.ray.connection import connected
from gemmtune.ipc.messages import Settings
from gemmtune.journal.files import RunFiles
from gemmtune.journal.lock import timestamp
from gemmtune.journal.records import Started, Stopped
from gemmtune.journal.state import State
from gemmtune.journal.store import Journal, open_journal
from gemmtune.supervisor.coordinator import Coordinator
from gemmtune.supervisor.faults.known_faults import KnownFaults
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.plan_on_gpu import PlanOnGpu
from gemmtune.supervisor.scheduling.plan import Plan
from gemmtune.supervisor.scheduling.retuning import begin_retuning
from gemmtune.supervisor.scheduling.spans import plan_spans


@dataclass(frozen=True)
class Request:
    plan: Plan
    exports: ExportOptions
    settings: Settings
    max_workers: int | None = None
    replace_foreign_rows: bool = False
    ray_address: str | None = None  # "auto": the running cluster, else a local one
    plan_on_gpu: PlanOnGpu | None = None


@dataclass(frozen=True)
class Ending:
    state: State
    rows_written: int
    interrupt: int | None  # the signal's number
    exports: Sequence[WrittenExport] = ()


OpenFleet = Callable[[Request, Journal, Listener], AbstractContextManager[Fleet]]


@contextmanager
def _open_fleet(request: Request, journal: Journal, listener: Listener) -> Iterator[Fleet]:
    settings, logs, state = request.settings, journal.files.logs, journal.state
    if request.ray_address is None:
        with closing(LocalFleet(settings, request.max_workers, logs, listener.notice)) as machine:
            yield machine
        return
    with connected(request.ray_address, settings, logs, listener.notice) as settings:
        from gemmtune.fleet.ray.cluster import Cluster  # imports Ray

        identity = state.identity if state.has_results else None
        with closing(Cluster(settings, request.max_workers, identity, listener.notice)) as cluster:
            yield cluster


def run(request: Request, listener: Listener, open_fleet: OpenFleet = _open_fleet) -> Ending:
    files = RunFiles.of(request.exports.output)
    with catching_interrupts() as interrupts, open_journal(files) as journal:
        state, started_before = journal.state, journal.state.started
        if state.damaged_lines:
            lines = ", ".join(map(str, state.damaged_lines))
            listener.notice(
                f"{files.journal}: passing over damaged line {lines}; the rest is kept."
            )
        options = replace(request.exports, output=files.output)
        publisher = Publisher(options, state, request.plan.shapes, request.replace_foreign_rows)
        try:
            with open_fleet(request, journal, listener) as fleet, suppress(InterruptedError):
                plan, began = request.plan, time.monotonic()
                started = fleet.start_workers(interrupted := lambda: bool(interrupts))
                if request.plan_on_gpu:
                    plan = request.plan_on_gpu(plan, started.identity.gfx, listener)
                    publisher = Publisher(options, state, plan.shapes, request.replace_foreign_rows)
                _supervise(plan, began, started, journal, fleet, publisher, listener, interrupted)
        except GemmtuneError:
            if state.has_results:
                with suppress(GemmtuneError):
                    publisher.publish()
            raise
        finally:
            if state.started is not started_before:
                with suppress(GemmtuneError):
                    journal.append(Stopped())
        publisher.publish()
        return Ending(
            state, publisher.rows_written, next(iter(interrupts), None), publisher.exports
        )


def _supervise(
    plan: Plan,
    began: float,
    started: FleetStart,
    journal: Journal,
    fleet: Fleet,
    publisher: Publisher,
    listener: Listener,
    interrupted: Callable[[], bool],
) -> None:
    out_of_time_at = began + (math.inf if plan.budget_s is None else plan.budget_s)
    identity, devices = started.identity, started.devices
    journal.adopt(identity)
    shapes = publisher.shapes_to_tune(identity)
    calls = tuple(plan.calls.get(shape, 0) for shape in shapes) if plan.calls else ()
    skipped = len(plan.shapes) - len(shapes)
    # No server uses the CPU's rows, so none can be slowed by them.
    is_pointless = identity.backend == "cpu" and not plan.up_to
    spans = plan.spans or (() if is_pointless else plan_spans(plan, shapes))
    is_verification = bool(plan.rows_to_verify) or plan.checks_defaults
    asked = tuple(shapes), skipped, started.boot_id, calls, plan.models, spans
    deadline_s = plan.budget_s and time.time() + out_of_time_at - time.monotonic()
    threshold_pct = publisher.options.min_improvement_pct
    journal.append(Started(timestamp(), *asked, is_verification, deadline_s, threshold_pct))
    if plan.retunes:
        begin_retuning(journal, shapes, spans, listener)
    listener.notice(
        f"{'Checking' if is_verification else 'Tuning'} with {identity.backend} "
        f"{identity.library_version} on {len(devices)} x {identity.model} ({identity.gfx})."
    )
    known_faults = KnownFaults(journal, identity, listener)
    known_faults.load()
    plan = replace(plan, shapes=shapes, spans=spans)
    coordinator = Coordinator(fleet, devices, journal, plan, listener)
    coordinator.begin()
    coordinator.handle(started.events)
    while not coordinator.is_done and not interrupted():
        if time.monotonic() > out_of_time_at and coordinator.has_all_rows:
            listener.notice("The time is up. The same command goes on from here.")
            break
        known_faults.update()
        publisher.publish_if_due()
        coordinator.handle(fleet.events())
    known_faults.update()
    coordinator.checkpoint()


@contextmanager
def catching_interrupts() -> Iterator[list[int]]:
    """Yields a list that gains each signal's number, so that a run stops between two steps."""
    caught: list[int] = []
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            is_under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not is_under_nohup:
                previous[number] = signal.signal(number, lambda signum, _: caught.append(signum))
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
