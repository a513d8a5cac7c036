from functools import partial

import pytest

from gemmtune.search.race import confirm
from gemmtune.worker import clock_meters
from gemmtune.worker.launcher import JobState, Launcher
from tests.support import shape

# At the top clock, at one that other kernels have pulled down, and at the kernel's own.
TIMES_US = {"default": (1000, 1150, 1150), "hungry": (1000, 1090, 1190), "lean": (970, 1120, 1100)}


class ThrottlingGpu:
    """It throttles after 60 ms of load, and recovers as fast as it heats up."""

    _sample = Launcher._sample

    def __init__(self, monkeypatch, m, may_load_gpu=True):
        self.shape = shape(m, 4096, 4096)
        self.job_state = JobState(self.shape, may_load_gpu=may_load_gpu)
        self.now_s, self.heat_s, self.gemm = 100.0, 0.0, self
        for module in ("launcher", "clock_meters"):
            monkeypatch.setattr(f"gemmtune.worker.{module}.monotonic", lambda: self.now_s)
        monkeypatch.setattr(clock_meters, "sleep", self.sleep)

    def sleep(self, seconds):
        self.now_s, self.heat_s = self.now_s + seconds, max(0, self.heat_s - seconds)

    def finish_timing(self):
        raise NotImplementedError

    def _launch(self, name, placement, launches, start, finish):
        time_us = TIMES_US[name][self.heat_s > 0.06]
        self.now_s += time_us * launches / 1e6
        self.heat_s = min(0.1, self.heat_s + time_us * launches / 1e6)
        return time_us

    def time(self, name, launches):
        return self._sample(name, None, launches)

    def time_busy(self, name, launches, repeats):
        return TIMES_US[name][2 * (TIMES_US[name][0] * launches * repeats > 100_000)]


def test_short_samples_are_taken_on_a_rested_gpu(monkeypatch):
    gpu = ThrottlingGpu(monkeypatch, 512)
    for _ in range(300):
        gpu.time("default", 1)
    assert confirm(gpu, "hungry", "default", 1000).beats_default, "the trap is gone"

    meter, tie = clock_meters.rested_meter(gpu)
    for _ in range(30):
        assert not confirm(meter, "hungry", "default", 1000, tie=tie).beats_default
        assert confirm(meter, "lean", "default", 1000, tie=tie).beats_default


@pytest.mark.parametrize(("name", "wins"), [("hungry", False), ("lean", True)])
def test_a_busy_sample_is_at_the_kernels_own_clock(monkeypatch, name, wins):
    meter = clock_meters.BusyMeter(ThrottlingGpu(monkeypatch, 4096), 1000)
    times = meter.confirm(name, "default")
    assert (times.time_us, times.default_time_us) == (TIMES_US[name][2], 1150)
    assert times.beats_default is wins


def test_only_compute_bound_shapes_on_a_sound_machine_get_busy_samples(monkeypatch):
    gpu = partial(ThrottlingGpu, monkeypatch)
    gpus = gpu(4096), gpu(512), gpu(4096, may_load_gpu=False)
    assert [clock_meters.is_compute_bound(each, 100) for each in gpus] == [True, False, False]
