"""What a run needs of its workers, whether they are on this machine or on many."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from gemmtune.gemm import Device, Identity
from gemmtune.supervisor.verdict import Death
from gemmtune.worker.messages import Order, Report


@dataclass(frozen=True)
class Joined:
    """The device has a worker now, whose `Ready` follows."""


@dataclass(frozen=True)
class Left:
    """The device is out of reach, and so is any evidence of what it was doing."""

    reason: str


Event = tuple[Device, Report | Death | Joined | Left]


class Workers(Protocol):
    """All that the coordinator knows of processes, besides their events."""

    def start(self, device: Device, delay_s: float = 0) -> None:
        """Only for a device with no worker. `Ready`, a `Death` or `Left` follows."""

    def send(self, device: Device, order: Order) -> None: ...


@dataclass(frozen=True)
class Muster:
    identity: Identity
    devices: list[Device]
    events: list[Event]  # held back until the identity was known
    boot_id: str = ""  # where the workers go down with the supervisor's machine


class Fleet(Workers, Protocol):
    def muster(self, interrupted: Callable[[], bool]) -> Muster | None:
        """Finds the devices and starts their workers. None if interrupted."""

    def events(self) -> Sequence[Event]:
        """Waits briefly for some."""

    def close(self) -> None: ...
