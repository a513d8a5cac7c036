"""Defines what a run needs of its workers, whether they are on this machine or on many."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from gemmtune.gemm import Device, Identity
from gemmtune.ipc.messages import Death, Order, Report


@dataclass(frozen=True)
class Joined:
    """The device has a worker now, whose `Ready` follows."""


@dataclass(frozen=True)
class Left:
    """The device is out of reach, and so is any evidence of what it was doing."""

    reason: str


Notice = Callable[[str], None]  # says something to the user
Event = tuple[Device, Report | Death | Joined | Left]


@dataclass(frozen=True)
class FleetStart:
    """This is what a fleet knows once its first worker is ready."""

    identity: Identity
    devices: list[Device]
    events: list[Event]  # kept back until the identity was known
    boot_id: str = ""  # where the workers go down with the supervisor's machine


class Fleet(Protocol):
    """A fleet runs at most one worker on each device, and reports what happens to them."""

    def start_workers(self, interrupted: Callable[[], bool]) -> FleetStart:
        """Finds the devices and starts their workers. May raise InterruptedError."""

    def start(self, device: Device, delay_s: float = 0) -> None:
        """Starts a worker on a device that has none. `Ready`, a `Death` or `Left` follows."""

    def send(self, device: Device, order: Order) -> None:
        """Sends an order to the device's worker without waiting. With no worker, it is dropped."""

    def events(self) -> Sequence[Event]:
        """Returns the events since the last call, after waiting briefly if there are none."""

    def close(self) -> None:
        """Ends all workers."""
