"""Times compute-bound shapes at the clock of a busy GPU, which is a server's."""

import math
import time

from gemmtune.gemm import Shape
from gemmtune.search.race import TIE, Meter
from gemmtune.worker.launcher import Launcher

# From about here, a Hopper GPU reaches its power limit within a tenth of a second.
_FLOPS_AN_ELEMENT, _SHORTEST_US = 400, 10.0
_WARM_UP_S = 0.1
_HARMLESS_PAUSE_S = 0.015  # the power controller averages over longer than this
_BATCH_US, _MAX_LAUNCHES = 400, 32
# A kernel that is faster at one clock draws more power, and loses part of its lead with the clock.
_BUSY_TIE = 0.012


def is_compute_bound(shape: Shape, time_us: float) -> bool:
    elements = shape.batch * (shape.m * shape.n + (shape.m + shape.n) * shape.k)
    return shape.flops >= _FLOPS_AN_ELEMENT * elements and time_us >= _SHORTEST_US


def meter_for(launcher: Launcher, time_us: float) -> tuple[Meter, float]:
    """With the share of time below which a gain counts as a tie."""
    if launcher.job_state.may_load_gpu and is_compute_bound(launcher.shape, time_us):
        return BusyMeter(launcher, time_us), _BUSY_TIE
    return launcher, TIE


class BusyMeter:
    """Its samples follow each other with little pause. After a longer one it warms up again."""

    def __init__(self, launcher: Launcher, typical_us: float) -> None:
        self._launcher, self._state = launcher, launcher.job_state
        self._launches = min(_MAX_LAUNCHES, math.ceil(_BATCH_US / typical_us))
        self._batch_s = self._launches * typical_us / 1e6

    def glance(self, index: int) -> float | None:
        is_warm = time.monotonic() - self._state.busy_at < _HARMLESS_PAUSE_S
        time_us = self._launcher.glance(index)
        if is_warm:
            self._state.busy_at = time.monotonic()
        return time_us

    def time(self, index: int, launches: int) -> float | None:
        """The batch's length is its own affair."""
        launcher, pause_s = self._launcher, time.monotonic() - self._state.busy_at
        if pause_s > _HARMLESS_PAUSE_S:
            repeats = math.ceil(min(_WARM_UP_S, 2 * pause_s) / 2 / self._batch_s)
            if launcher.time_busy(index, self._launches, repeats) is None:
                return None
        if self._launches == 1:
            time_us = launcher.glance(index) or None
        else:
            time_us = launcher.time_busy(index, self._launches, 1)
        self._state.busy_at = time.monotonic()
        return time_us
