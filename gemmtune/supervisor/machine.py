"""The fleet of a run on this machine alone."""

from collections.abc import Callable
from pathlib import Path

from gemmtune.errors import UnusableDeviceError
from gemmtune.gemm import Device
from gemmtune.host.checks import host_notices
from gemmtune.supervisor.fleet import Event, Muster
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.pool import Pool
from gemmtune.supervisor.verdict import Death
from gemmtune.worker.messages import Cause, Devices, Ready, Settings


class Machine(Pool):
    def __init__(
        self, settings: Settings, max_workers: int | None, logs: Path, listener: Listener
    ) -> None:
        super().__init__(settings, logs)
        self._max_workers, self._log_folder, self._listener = max_workers, logs, listener

    def muster(self, interrupted: Callable[[], bool]) -> Muster | None:
        """Holds events back until one worker is ready. If none gets there, that is one error."""
        if (found := self.survey(interrupted)) is None:
            return None
        devices = self._choose(found)
        for notice in host_notices(found.backend, devices):
            self._listener.notice(notice)
        self.worker_count = len(devices)
        for device in devices:
            self.start(device)
        events: list[Event] = []
        while not interrupted():
            events += self.events()
            for _, event in events:
                if isinstance(event, Ready):
                    return Muster(event.identity, devices, events, _boot_id())
            deaths = [event for _, event in events if isinstance(event, Death)]
            if len(deaths) == len(devices):
                if deaths[0].cause is Cause.UNUSABLE:
                    raise UnusableDeviceError(deaths[0].message)
                raise UnusableDeviceError(
                    f"no worker could open its GPU ({deaths[0]}); see {self._log_folder}"
                )
        return None

    def _choose(self, found: Devices) -> list[Device]:
        if found.backend == "cpu" and self._settings.backend == "auto":
            self._listener.notice("No GPU found, so tuning on the CPU.")
        kind = "core" if found.backend == "cpu" else "GPU"
        if (wanted := self._max_workers) and wanted > len(found.devices):
            self._listener.notice(
                f"--mp {wanted} is more than there are {kind}s; using all {len(found.devices)}."
            )
        devices = list(found.devices[:wanted])
        refuse_mixed_models(found.backend, devices)
        return devices


def refuse_mixed_models(backend: str, devices: list[Device]) -> None:
    if len({(device.model, device.gfx, device.cu_num) for device in devices}) > 1:
        models = "; ".join(
            f"{each}: {each.model}, {each.gfx}, {each.cu_num} CUs" for each in devices
        )
        mask = "ROCR_VISIBLE_DEVICES" if backend == "hipblaslt" else "CUDA_VISIBLE_DEVICES"
        raise UnusableDeviceError(
            f"the GPUs differ ({models}). Choose those of one kind with {mask}."
        )


def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""
