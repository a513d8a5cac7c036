"""Keeps the worker processes of this machine: at most one for each device, and some spares."""

import itertools
import os
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from multiprocess.connection import wait

from gemmtune.backends.masks import variables_to_start_masked
from gemmtune.errors import StorageError, UnusableDeviceError
from gemmtune.fleet.processes.child import Child
from gemmtune.fleet.processes.environment import changed_environment
from gemmtune.fleet.processes.simultaneous_deaths import SimultaneousDeaths
from gemmtune.fleet.processes.spares import Allowance, Spares, allowance
from gemmtune.gemm import Device
from gemmtune.ipc.messages import Death, Devices, Open, Order, Ready, Report, Settings
from gemmtune.journal.codes import Cause
from gemmtune.machine.limits import explain_os_error
from gemmtune.machine.proc import free_memory_bytes
from gemmtune.worker.main import Role, list_devices, work

WorkerEvent = tuple[Device, Report | Death]
_TICK_S = 0.05
_CLOSING_S = 5.0


class Pool:
    """A pool starts workers on this machine's devices, and passes on their reports and deaths."""

    def __init__(self, settings: Settings, logs: Path) -> None:
        self._settings = settings
        run_name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        self._logs = (logs / f"{run_name}-{number}.log" for number in itertools.count())
        self._backend = settings.backend
        self._children: dict[Device, Child] = {}
        self._spares = Spares(self._spawn)
        self._cores, self._free_bytes = len(os.sched_getaffinity(0)), free_memory_bytes()
        self._devices: set[Device] = set()
        self._opening: set[Device] = set()  # their workers are not ready yet
        self._lister: Child | None = None
        self._starts: dict[Device, float] = {}
        self._deaths = SimultaneousDeaths()
        # Once something has started the runtime ahead of a worker's mask, each starts with its own.
        self._masks_at_spawn = False
        self._masked_at_spawn: set[Device] = set()
        self._masked_too_late: set[Device] = set()  # their workers are about to exit
        self.worker_count = 1
        self.keeps_spare = True

    @property
    def allowance(self) -> Allowance:
        """Returns how many spares this pool may keep, and how many may import at once."""
        if self._backend == "cpu" or not self._devices:
            return Allowance()  # an import beside a CPU worker would disturb its timings
        return allowance(len(self._devices), self.worker_count, self._cores, self._free_bytes)

    def start_importing(self) -> Child:
        """Starts the child that lists the devices, and the first worker. Both import torch."""
        if self._lister is None:
            self._lister = self._spawn(list_devices)
            self._spares.add()
        return self._lister

    def list_devices(self, interrupted: Callable[[], bool] = lambda: False) -> Devices:
        """Asks a short-lived child for the devices."""
        lister = self.start_importing()
        while not interrupted():
            wait(lister.waitables, _TICK_S)
            has_ended = lister.has_ended()
            for report in lister.reports():
                assert isinstance(report, Devices)
                self._backend = report.backend
                return report
            if has_ended:
                death = lister.death()
                if death.cause is Cause.UNUSABLE:
                    raise UnusableDeviceError(death.message)
                raise UnusableDeviceError(f"listing the devices failed ({death}); see {lister.log}")
        raise InterruptedError

    def start(self, device: Device, delay_s: float = 0) -> None:
        """Schedules a worker for a device that has none. `events` starts it when it is due."""
        assert device not in self._children
        self._devices.add(device)
        self._starts[device] = time.monotonic() + delay_s

    def send(self, device: Device, order: Order) -> None:
        if child := self._children.get(device):
            child.send(order)

    def events(self, *alarms: int) -> list[WorkerEvent]:
        """Returns the workers' reports and deaths, and starts the workers that are due.

        It waits briefly for an event, or until one of the `alarms`, file descriptors, can be read.
        """
        self._start_those_due()
        if self.keeps_spare and self._children and not self._masks_at_spawn:
            self._spares.replenish(self.allowance, bool(self._opening))
        waitables = (each for child in self._children.values() for each in child.waitables)
        wait([*waitables, *alarms], _TICK_S)
        events: list[WorkerEvent] = []
        for device, child in list(self._children.items()):
            has_ended = child.has_ended()
            for report in child.reports():
                if isinstance(report, Devices):
                    self._on_ignored_mask(device)
                else:
                    events.append((device, report))
            if has_ended:
                self._on_end(device)
        self._opening -= {device for device, report in events if isinstance(report, Ready)}
        return [*events, *self._deaths.due()]

    def close(self) -> None:
        children = [*self._children.values(), *self._spares.take_all()]
        _end(children + ([self._lister] if self._lister else []))
        self._children, self._lister = {}, None

    def _on_ignored_mask(self, device: Device) -> None:
        """Handles a worker whose runtime started before its mask: later ones start masked."""
        if device not in self._masked_at_spawn:
            self._masked_too_late.add(device)
            self._masks_at_spawn = True
            _end(self._spares.take_all())  # they have started the runtime too

    def _on_end(self, device: Device) -> None:
        child = self._children.pop(device)
        self._opening.discard(device)
        if device in self._masked_too_late:
            self._masked_too_late.remove(device)
            self.start(device)
        else:
            self._deaths.note(device, child.death())
        child.close()

    def _worker_for(self, device: Device) -> Child:
        """Returns a spare, or a new process if it must have its mask from the start."""
        if not self._masks_at_spawn:
            return self._spares.take()
        self._masked_at_spawn.add(device)
        with changed_environment(variables_to_start_masked(self._backend, device, os.environ)):
            return self._spawn()

    def _spawn(self, role: Role = work) -> Child:
        try:
            return Child(role, self._settings, next(self._logs))
        except OSError as error:
            raise StorageError(f"cannot start a worker: {explain_os_error(error)}") from None

    def _start_those_due(self) -> None:
        for device in [each for each, due in self._starts.items() if due <= time.monotonic()]:
            del self._starts[device]
            self._children[device] = child = self._worker_for(device)
            self._opening.add(device)
            threads = max(1, self._cores // self.worker_count)
            child.send(Open(self._backend, device, threads))


def _end(children: list[Child]) -> None:
    """Kills the children, and waits a short while for all of them together."""
    for child in children:
        child.kill(Death(Cause.OUTSIDE))
    give_up_at = time.monotonic() + _CLOSING_S
    for child in children:
        child.close(max(0, give_up_at - time.monotonic()))


def visible_devices(settings: Settings, logs: Path) -> Devices:
    """Returns this machine's devices, without starting a GPU runtime in this process."""
    with closing(Pool(settings, logs)) as pool:
        return pool.list_devices()
