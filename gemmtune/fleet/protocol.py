"""What a run needs of its workers, whether they are on this machine or on many."""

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
    identity: Identity
    devices: list[Device]
    events: list[Event]  # kept back until the identity was known
    boot_id: str = ""  # where the workers go down with the supervisor's machine


class Fleet(Protocol):
    def start_workers(self, interrupted: Callable[[], bool]) -> FleetStart:
        """Finds the devices and starts their workers. May raise InterruptedError."""

    def start(self, device: Device, delay_s: float = 0) -> None:
        """Only for a device with no worker. `Ready`, a `Death` or `Left` follows."""

    def send(self, device: Device, order: Order) -> None: ...

    def events(self) -> Sequence[Event]:
        """Waits briefly for some."""

    def close(self) -> None: ...
