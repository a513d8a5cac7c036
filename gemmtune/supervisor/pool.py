"""The worker processes of this machine: at most one for each device, and one spare."""

import itertools
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from multiprocess.connection import wait

from gemmtune.errors import UnusableDeviceError
from gemmtune.gemm import Device
from gemmtune.supervisor.child import Child
from gemmtune.supervisor.evidence import Evidence
from gemmtune.supervisor.verdict import Death
from gemmtune.worker.main import Role, list_devices, work
from gemmtune.worker.messages import Cause, Devices, Open, Order, Ready, Report, Settings

Event = tuple[Device, Report | Death]

_TICK_S = 0.05
_TOGETHER_S = 0.5
_AFTER_RESET_S = 2.0
_CLOSING_S = 5.0


class Workers(Protocol):
    """All that the coordinator knows of processes, besides their events."""

    def start(self, device: Device, delay_s: float = 0) -> None:
        """Only for a device with no worker. `Ready` or a `Death` follows."""

    def send(self, device: Device, order: Order) -> None: ...


class Pool:
    def __init__(self, settings: Settings, logs: Path) -> None:
        self._settings = settings
        run_name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
        self._logs = (logs / f"{run_name}-{number}.log" for number in itertools.count())
        self._backend = settings.backend
        self._children: dict[Device, Child] = {}
        self._spare: Child | None = None
        self._surveyor: Child | None = None
        self._starts: dict[Device, float] = {}
        self._waiting_deaths: dict[Device, tuple[float, Death]] = {}
        self._died_at: dict[Device, float] = {}
        self._reset_at = -float("inf")
        self.worker_count = 1

    def survey(self, interrupted: Callable[[], bool]) -> Devices | None:
        """Asks a short-lived child for the devices, while the first worker imports torch."""
        self._surveyor = surveyor = self._spawn(list_devices)
        self._spare = self._spawn()
        while not interrupted():
            wait(surveyor.waitables, _TICK_S)
            has_ended = surveyor.has_ended()
            for report in surveyor.reports():
                assert isinstance(report, Devices)
                self._backend = report.backend
                return report
            if has_ended:
                death = surveyor.death()
                if death.cause is Cause.UNUSABLE:
                    raise UnusableDeviceError(death.message)
                raise UnusableDeviceError(
                    f"listing the devices failed ({death}); see {surveyor.log}"
                )
        return None

    def start(self, device: Device, delay_s: float = 0) -> None:
        assert device not in self._children
        self._starts[device] = time.monotonic() + delay_s

    def send(self, device: Device, order: Order) -> None:
        if child := self._children.get(device):
            child.send(order)

    def events(self) -> list[Event]:
        """Waits briefly for some."""
        self._start_those_due()
        wait([each for child in self._children.values() for each in child.waitables], _TICK_S)
        events: list[Event] = []
        for device, child in list(self._children.items()):
            has_ended = child.has_ended()
            events += ((device, report) for report in child.reports())
            if has_ended:
                self._note_death(device, self._children.pop(device).death())
                child.close()
        # Not before, so that the spare's import does not slow the workers' own.
        if self._spare is None and any(isinstance(report, Ready) for _, report in events):
            self._spare = self._spawn()
        return events + self._deaths_due()

    def close(self) -> None:
        children = [*self._children.values(), *filter(None, (self._spare, self._surveyor))]
        for child in children:
            child.kill(Evidence(Cause.OUTSIDE))
        give_up_at = time.monotonic() + _CLOSING_S
        for child in children:
            child.close(max(0, give_up_at - time.monotonic()))
        self._children, self._spare, self._surveyor = {}, None, None

    def _spawn(self, role: Role = work) -> Child:
        return Child(role, self._settings, next(self._logs))

    def _start_those_due(self) -> None:
        for device in [each for each, due in self._starts.items() if due <= time.monotonic()]:
            del self._starts[device]
            child, self._spare = self._spare, None
            if child and child.has_ended():
                child.close()
                child = None
            self._children[device] = child = child or self._spawn()
            threads = max(1, len(os.sched_getaffinity(0)) // self.worker_count)
            child.send(Open(self._backend, device, threads))

    def _note_death(self, device: Device, death: Death) -> None:
        now = time.monotonic()
        if death.cause in (Cause.RESET, Cause.ECC):
            self._reset_at = now
        elif death.cause not in (Cause.OUTSIDE, Cause.DEADLINE, Cause.WRONG):
            # A page fault reaches only its own process, so two at once are two faults. Just after
            # a reset, though, it may be the reset's doing.
            death = replace(death, together=now - self._reset_at < _AFTER_RESET_S)
        if death.cause in (Cause.RESET, Cause.ECC, Cause.EXIT):
            self._died_at[device] = now
        self._waiting_deaths[device] = now, death

    def _deaths_due(self) -> list[Event]:
        """An unexplained death waits a moment, to see whether it has company."""
        events: list[Event] = []
        for device, (noticed_at, death) in list(self._waiting_deaths.items()):
            if death.cause is Cause.EXIT:
                if time.monotonic() - noticed_at < _TOGETHER_S:
                    continue
                others = (at for other, at in self._died_at.items() if other != device)
                if any(abs(at - noticed_at) < _TOGETHER_S for at in others):
                    death = replace(death, together=True)
            del self._waiting_deaths[device]
            events.append((device, death))
        return events
