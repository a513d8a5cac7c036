"""Meters for shapes that take a GPU to its power limit, where the clock decides what a time means.

Short samples of several kernels on a throttled GPU mislead: they all get one clock, which flatters
the kernel that moves most data, although by itself it would pull the clock down furthest. So each
kernel is timed either on a rested GPU, or at the clock that it settles on alone.
"""

import math
from time import monotonic, sleep

from gemmtune.gemm import Shape
from gemmtune.search.race import TIE, Confirmation, Meter
from gemmtune.worker.launcher import Launcher

# Flops for each element of A, B and D. The figures in this file are Hopper's.
_THROTTLES_FROM, _COMPUTE_BOUND_FROM = 400, 1000
_SHORTEST_US = 20.0  # below it, most of a launch is latency
_THROTTLING_TIE = 0.015  # a faster kernel draws more power, and loses part of its lead again
_HARMLESS_LOAD_S = 0.025
# Load that lasts for most of a second sets off swings of 15 % in the clock. Rests keep them away.
_REST_S, _SETTLING_S = 0.1, 0.11
_BATCH_US, _MAX_LAUNCHES = 2000, 32


def is_compute_bound(launcher: Launcher, time_us: float) -> bool:
    """And worth the thousands of launches of `BusyMeter`."""
    is_intense = _intensity(launcher.shape) >= _COMPUTE_BOUND_FROM and time_us >= _SHORTEST_US
    return is_intense and launcher.job_state.may_load_gpu


def rested_meter(launcher: Launcher) -> tuple[Meter, float]:
    """With the share of time below which a gain counts as a tie."""
    if _intensity(launcher.shape) >= _THROTTLES_FROM:
        return _RestedMeter(launcher), _THROTTLING_TIE
    return launcher, TIE


def _intensity(shape: Shape) -> float:
    return 2 * shape.m * shape.n * shape.k / (shape.m * shape.n + (shape.m + shape.n) * shape.k)


class _RestedMeter:
    """It keeps the GPU idle for half of the time, so that the clock stays at its top."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._state = launcher, launcher.job_state

    def glance(self, index: int) -> float | None:
        self._rest()
        return self._launcher.glance(index)

    def time(self, index: int, launches: int) -> float | None:
        self._rest()
        return self._launcher.time(index, launches)

    def _rest(self) -> None:
        if (owed_s := min(_REST_S, self._state.rested_at - monotonic())) > _HARMLESS_LOAD_S:
            sleep(owed_s)
            self._state.rested_at = monotonic()


class BusyMeter:
    """Each sample is a third of a second: a rest, load until the clock settles, and the time."""

    def __init__(self, launcher: Launcher, typical_us: float) -> None:
        self._launcher = launcher
        self._launches = min(_MAX_LAUNCHES, math.ceil(_BATCH_US / typical_us))
        self._repeats = math.ceil(_SETTLING_S * 1e6 / (self._launches * typical_us))

    def time_us(self, index: int) -> float | None:
        sleep(_REST_S)
        return self._launcher.time_busy(index, self._launches, self._repeats)

    def confirm(self, winner: int, default: int | None) -> Confirmation | None:
        if (time_us := self.time_us(winner)) is None:
            return None
        default_us = (
            time_us if default == winner else None if default is None else self.time_us(default)
        )
        return Confirmation(time_us, default_us, time_us < (default_us or math.inf) * (1 - TIE))
