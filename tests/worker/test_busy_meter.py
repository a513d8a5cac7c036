from types import SimpleNamespace

import pytest

from gemmtune.search.race import confirm
from gemmtune.worker import busy_meter
from gemmtune.worker.launcher import JobState
from tests.support import shape


class ThrottlingGpu:
    """After 80 ms of load it slows down, solution 1 most. A pause of 20 ms ends that."""

    def __init__(self, sizes, may_load_gpu=True):
        self.shape = shape(*sizes)
        self.job_state = JobState(self.shape, may_load_gpu=may_load_gpu)
        self.now_s, self._loaded_s = 100.0, 0.0

    def pause(self):
        self.now_s, self._loaded_s = self.now_s + 0.2, 0.0

    def time(self, index, launches):
        idle_us, busy_us = ((100, 115), (96, 120))[index]
        time_us = busy_us if self._loaded_s >= 0.08 else idle_us
        self.now_s += time_us * launches / 1e6
        self._loaded_s += time_us * launches / 1e6
        return time_us

    def time_busy(self, index, launches, repeats):
        return self.time(index, 2 * launches * repeats)


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        (ThrottlingGpu((2048, 4096, 4096)), (120, False)),
        (ThrottlingGpu((64, 4096, 4096)), (96, True)),
        (ThrottlingGpu((2048, 4096, 4096), may_load_gpu=False), (96, True)),
    ],
    ids=["compute-bound", "memory-bound", "faulty machine"],
)
def test_only_a_compute_bound_shape_is_timed_at_the_lower_clock(monkeypatch, gpu, expected):
    monkeypatch.setattr(busy_meter, "time", SimpleNamespace(monotonic=lambda: gpu.now_s))
    for _ in range(2):
        meter, tie = busy_meter.meter_for(gpu, 100.0)
        times = confirm(meter, 1, 0, 100.0, tie=tie)
        assert (times.time_us, times.beats_default) == expected
        gpu.pause()
