"""Provides the workers of a run on this machine alone."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from gemmtune.errors import UnusableDeviceError
from gemmtune.fleet.processes.pool import Pool
from gemmtune.fleet.protocol import Event, FleetStart, Notice
from gemmtune.gemm import Device
from gemmtune.ipc.messages import Death, Devices, Ready, Settings
from gemmtune.journal.codes import Cause
from gemmtune.machine.checks import card_of, machine_findings
from gemmtune.machine.proc import boot_id


class LocalFleet(Pool):
    """This is the fleet of a local run: a pool with a worker for each chosen device."""

    def __init__(
        self, settings: Settings, max_workers: int | None, logs: Path, notice: Notice
    ) -> None:
        super().__init__(settings, logs)
        self._max_workers, self._log_folder, self._notice = max_workers, logs, notice

    def start_workers(self, interrupted: Callable[[], bool]) -> FleetStart:
        """Starts a worker on each device, and returns once one of them is ready.

        Events are held back until then, so that if no worker gets there the user sees one error.
        """
        found = self.list_devices(interrupted)
        devices = self._choose(found)
        for finding in machine_findings(found.backend, devices):
            self._notice(str(finding))
        self.worker_count = len(devices)
        for device in devices:
            self.start(device)
        events: list[Event] = []
        while not interrupted():
            events += self.events()
            for _, event in events:
                if isinstance(event, Ready):
                    return FleetStart(event.identity, devices, events, boot_id())
            deaths = [event for _, event in events if isinstance(event, Death)]
            if len(deaths) == len(devices):
                if deaths[0].cause is Cause.UNUSABLE:
                    raise UnusableDeviceError(deaths[0].message)
                raise UnusableDeviceError(
                    f"no worker could open its GPU ({deaths[0]}); see {self._log_folder}"
                )
        raise InterruptedError

    def _choose(self, found: Devices) -> list[Device]:
        """Returns the devices to use under --mp, and refuses GPUs of several models."""
        if found.backend == "cpu" and self._settings.backend == "auto":
            self._notice("No GPU found, so this runs on the CPU.")
        kind = "core" if found.backend == "cpu" else "GPU"
        if (wanted := self._max_workers) and wanted > len(found.devices):
            self._notice(
                f"--mp {wanted} is more than there are {kind}s; using all {len(found.devices)}."
            )
        refuse_mixed_models(found.backend, list(found.devices[:wanted]))
        return from_each_card_in_turn(found.devices, wanted)


def from_each_card_in_turn(devices: Sequence[Device], count: int | None) -> list[Device]:
    """Returns up to `count` devices of the first one's model, spread over the cards.

    A card's partitions share its memory, power and resets.
    """
    taken: Counter[str] = Counter()
    turns = {}
    for device in devices:
        if _model_of(device) == _model_of(devices[0]):
            turns[device] = taken[card_of(device)]
            taken[card_of(device)] += 1
    return sorted(turns, key=turns.__getitem__)[:count]


def _model_of(device: Device) -> tuple[str, str, int]:
    return device.model, device.gfx, device.cu_num


def refuse_mixed_models(backend: str, devices: list[Device]) -> None:
    """Raises UnusableDeviceError if the devices are not all of one model."""
    if len(set(map(_model_of, devices))) > 1:
        models = "; ".join(f"{d}: {d.model}, {d.gfx}, {d.cu_num} CUs" for d in devices)
        mask = "ROCR_VISIBLE_DEVICES" if backend == "hipblaslt" else "CUDA_VISIBLE_DEVICES"
        raise UnusableDeviceError(
            f"the GPUs differ ({models}). Choose those of one kind with {mask}."
        )
