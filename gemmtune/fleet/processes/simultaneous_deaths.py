"""Marks the deaths that came together on one machine."""

import math
import time
from dataclasses import replace

from gemmtune.gemm import Device
from gemmtune.ipc.messages import Death
from gemmtune.journal.codes import Cause

_TOGETHER_S = 0.5
_AFTER_RESET_S = 2.0


class SimultaneousDeaths:
    """Holds deaths back long enough to mark those that may share a cause, such as a GPU reset."""

    def __init__(self) -> None:
        self._waiting: dict[Device, tuple[float, Death]] = {}
        self._died_at: dict[Device, float] = {}
        self._reset_at: dict[str, float] = {}  # by node

    def note(self, device: Device, death: Death) -> None:
        """Takes in a worker's death, which `due` hands out again."""
        now = time.monotonic()
        if death.cause in (Cause.RESET, Cause.ECC):
            self._reset_at[device.node] = now
        elif death.cause not in (Cause.OUTSIDE, Cause.DEADLINE, Cause.WRONG):
            # A page fault reaches only its own process, so two at once are two faults. Just after
            # a reset, though, it may be the reset's doing.
            since_reset_s = now - self._reset_at.get(device.node, -math.inf)
            death = replace(death, together=since_reset_s < _AFTER_RESET_S)
        if death.cause in (Cause.RESET, Cause.ECC, Cause.EXIT):
            self._died_at[device] = now
        self._waiting[device] = now, death

    def forget(self, device: Device) -> None:
        self._waiting.pop(device, None)

    def due(self) -> list[tuple[Device, Death]]:
        """Returns the deaths that are ready. An unexplained one waits a moment for others."""
        deaths = []
        for device, (noticed_at, death) in list(self._waiting.items()):
            if death.cause is Cause.EXIT:
                if time.monotonic() - noticed_at < _TOGETHER_S:
                    continue
                if self._died_with_another(device, noticed_at):
                    death = replace(death, together=True)
            del self._waiting[device]
            deaths.append((device, death))
        return deaths

    def _died_with_another(self, device: Device, noticed_at: float) -> bool:
        return any(
            other != device and other.node == device.node and abs(at - noticed_at) < _TOGETHER_S
            for other, at in self._died_at.items()
        )
