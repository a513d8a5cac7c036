"""These tests show at which clock each kind of time is taken, on a GPU that throttles."""

import math
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from gemmtune.consumers.served_calls import served_sizes
from gemmtune.gemm import Solution
from gemmtune.journal.records import Failed, Pick, Tuned
from gemmtune.search.race import confirm
from gemmtune.search.screen import Screen, contenders
from gemmtune.worker import aiter_timing, clock_meters
from gemmtune.worker.audit import Audit
from gemmtune.worker.jobs import verify_row
from gemmtune.worker.jobs.retune_row import RetuneRow
from gemmtune.worker.launcher import JobState, Launcher, LaunchOptions, Rest
from gemmtune.worker.row_search import RowSearch, SearchSettings
from tests.support import shape

# Each kernel's times: at the top clock, at one that other kernels have pulled down, and at its own.
TIMES_US = {"default": (1000, 1150, 1150), "hungry": (1000, 1090, 1190), "lean": (970, 1120, 1100)}


class ThrottlingGpu:
    """This launcher's GPU throttles after 60 ms of load, and recovers as fast as it heats up."""

    _sample, time_single_launch, time = Launcher._sample, Launcher.time_single_launch, Launcher.time
    start_single_launch = start_timing = finish_timing = object  # only passed to `_launch`
    compiled = None  # its kernels are a library's

    def __init__(self, monkeypatch, m, may_load_gpu=True, times_us=TIMES_US):
        self.shape, self.times_us = shape(m, 4096, 4096), times_us
        self.job_state = JobState(self.shape, LaunchOptions(may_load_gpu=may_load_gpu))
        self.now_s, self.heat_s, self.idle_s, self.gemm = 100.0, 0.0, 0.0, self
        self.ran_busy, self._fastest_us = [], math.inf
        self.worker = Mock(rest=Rest())
        for module in ("launcher", "clock_meters"):
            monkeypatch.setattr(f"gemmtune.worker.{module}.monotonic", lambda: self.now_s)
        monkeypatch.setattr(clock_meters, "sleep", self.sleep)

    def sleep(self, seconds):
        self.now_s, self.heat_s = self.now_s + seconds, max(0, self.heat_s - seconds)
        self.idle_s += seconds

    def _work(self, seconds):
        self.now_s, self.heat_s = self.now_s + seconds, min(0.1, self.heat_s + seconds)

    def _launch(self, name, placement, launches, start, finish):
        time_us = self.times_us[name][self.heat_s > 0.06]
        self._work(time_us * launches / 1e6)
        return time_us

    def time_busy(self, name, launches, repeats):
        self.ran_busy.append(name)
        self._work(load_s := self.times_us[name][0] * launches * repeats / 1e6)
        return self.times_us[name][2 * (load_s > 0.1)]


def busy_meter(monkeypatch, **rested_and_busy_us):
    times_us = {name: (rested, busy, busy) for name, (rested, busy) in rested_and_busy_us.items()}
    gpu = ThrottlingGpu(monkeypatch, 4096, times_us=times_us)
    return clock_meters.BusyMeter(gpu), gpu


def test_short_samples_are_taken_on_a_rested_gpu(monkeypatch):
    gpu = ThrottlingGpu(monkeypatch, 512)
    for _ in range(300):
        gpu.time("default", 1)
    assert confirm(gpu, "hungry", "default", 1000).beats_default, "the trap is gone"

    meter, tie = clock_meters.rested_meter(gpu), clock_meters.rested_tie(gpu.shape)
    for _ in range(30):
        assert not confirm(meter, "hungry", "default", 1000, tie=tie).beats_default
        assert confirm(meter, "lean", "default", 1000, tie=tie).beats_default


@pytest.mark.parametrize(("name", "wins"), [("hungry", False), ("lean", True)])
def test_a_busy_sample_is_at_the_kernels_own_clock(monkeypatch, name, wins):
    meter = clock_meters.BusyMeter(ThrottlingGpu(monkeypatch, 4096))
    times = meter.confirm(name, "default", 1000)
    assert (times.time_us, times.default_time_us) == (TIMES_US[name][2], 1150)
    assert times.beats_default is wins


def test_a_busy_sample_leaves_the_gpu_rested_for_the_next_shape(monkeypatch):
    gpu = ThrottlingGpu(monkeypatch, 4096)
    clock_meters.BusyMeter(gpu).confirm("lean", "default", 1000)
    assert gpu.time_single_launch("default") == 1000


def test_the_best_solution_is_a_contender_although_it_is_screened_late(monkeypatch):
    times_us = dict.fromkeys(range(300), (1000, 1150)) | {300: (970, 1120)}
    for is_rested in (False, True):
        gpu = ThrottlingGpu(monkeypatch, 4096, times_us=times_us)
        screen = Screen(clock_meters.rested_meter(gpu) if is_rested else gpu, {})
        for index in times_us:
            screen.screen_solution(index)
        assert (300 in contenders(screen.times_us, lambda _: True)) is is_rested


def test_a_searchs_screening_times_are_all_at_the_top_clock(monkeypatch):
    gpu = ThrottlingGpu(monkeypatch, 4096, times_us=dict.fromkeys(range(300), (1000, 1150)))
    reports, gpu.suggested = [], [0]
    gpu.worker = SimpleNamespace(
        device=None, rest=Rest(), link=SimpleNamespace(send=reports.append)
    )
    monkeypatch.setattr("gemmtune.worker.row_search._REPORT_INTERVAL_S", -1)

    RowSearch(SearchSettings(), gpu, audit=False).rank(list(gpu.times_us))

    assert [time_us for each in reports for _, time_us in each.times_us] == [1000] * 300


def test_kernels_far_behind_the_fastest_need_no_rest(monkeypatch):
    gpu = ThrottlingGpu(monkeypatch, 4096, times_us={"fast": (1000,) * 2, "slow": (3000,) * 2})
    meter = clock_meters.rested_meter(gpu)
    meter.time("fast", 1)
    for _ in range(100):
        meter.time_single_launch("slow")
    assert gpu.idle_s == 0


@pytest.mark.parametrize(
    ("busy_us", "leader", "ran"),
    [
        ((1150, 1130, 1000, 1000), "a", "ab"),
        ((1190, 1150, 1140, 1000), "b", "abc"),
        ((1250, 1200, 1150, 1100), "d", "abcd"),
    ],
)
def test_load_changes_the_leader_only_beyond_its_scatter(monkeypatch, busy_us, leader, ran):
    times_us = {name: (1000, time_us) for name, time_us in zip("abcd", busy_us, strict=True)}
    meter, gpu = busy_meter(monkeypatch, **times_us, e=(1000, 1000))
    ranking = meter.rerank(list("abcde"), 1000)
    assert ranking[0] == leader and sorted(ranking) == list("abcde") and gpu.ran_busy == list(ran)

    meter.confirm(leader, "a", 1000)
    assert gpu.ran_busy[len(ran) :] == ([] if leader == "a" else [leader]), "the lucky one again"


@pytest.mark.parametrize(
    ("winner_us", "wins", "default_us"),
    [
        ((985, 1140), True, 1150),
        ((985, 1160), True, 1160 / 0.985),  # scatter hides the gain
        ((985, 1200), False, 1150),  # it is really slower under load
        ((1000, 1130), False, 1150),  # scatter shows a gain
        ((1010, 1090), True, 1150),  # it is really faster under load
    ],
)
def test_rested_times_decide_what_load_cannot_tell(monkeypatch, winner_us, wins, default_us):
    meter, _ = busy_meter(monkeypatch, default=(1000, 1150), winner=winner_us)
    times = meter.confirm("winner", "default", 1000)
    assert (times.beats_default, times.time_us) == (wins, winner_us[1])
    assert times.default_time_us == pytest.approx(default_us)


def test_only_compute_bound_shapes_on_a_sound_machine_get_busy_samples(monkeypatch):
    gpu = partial(ThrottlingGpu, monkeypatch)
    gpus = gpu(4096), gpu(512), gpu(4096, may_load_gpu=False)
    assert [clock_meters.is_compute_bound(each, 100) for each in gpus] == [True, False, False]


def heated_gpu(monkeypatch, m=4096, **times_us):
    gpu = ThrottlingGpu(monkeypatch, m, times_us=TIMES_US | times_us)
    gpu.suggested, gpu.at, gpu.workspace_bytes = ["default"], lambda m: gpu, lambda name: 0
    gpu.verdict_against = lambda name: None
    gpu.solution = lambda name: Solution(name, name, name)
    gpu.note_skipped = Mock()
    for _ in range(300):
        gpu.time("default", 1)
    return gpu


def verdict(monkeypatch, gpu, name):
    """Returns what `verify` says of a row whose solution is safe, and supported at every size."""
    search = Mock()
    search.checker.default = search.checker.safe_default.return_value = "default"
    search.prove.return_value = ()
    search.result.return_value = Tuned(gpu.shape, device=None, winner=Pick(gpu.solution(name), 1))
    monkeypatch.setattr(verify_row, "RowSearch", lambda *_: search)
    claim = verify_row.Claim(name, name)
    job = verify_row.VerifyRow(
        gpu.shape, LaunchOptions(), True, SearchSettings(), claim, repairs=False
    )
    outcome = job.outcome(gpu)
    return outcome.reason if isinstance(outcome, Failed) else "good"


@pytest.mark.parametrize(
    ("m", "times_us", "expected"),
    [
        (512, (1060, 1090, 1250), "slower than the default: 1060.00 against 1000.00 us"),
        (4096, (1060, 1090, 1250), "slower than the default: 1060.00 against 1000.00 us"),
        (512, (990, 1200, 1140), "good"),
        (4096, (1040, 1200, 1090), "good"),  # tuning picks it for its time under load
    ],
)
def test_verify_judges_at_the_clock_that_tuning_does(monkeypatch, m, times_us, expected):
    assert verdict(monkeypatch, heated_gpu(monkeypatch, m, own=times_us), "own") == expected


def test_padded_sizes_are_timed_on_a_rested_gpu(monkeypatch):
    gpu = heated_gpu(monkeypatch, own=(1100, 1090))
    assert Audit(gpu, served_sizes(gpu.shape)).slower_at("own", 1000) == {4096: 1.1}


def test_a_released_kernel_is_screened_on_a_rested_gpu(monkeypatch):
    gpu = heated_gpu(monkeypatch, released=(970, 1200))
    earlier = Tuned(gpu.shape, device=None, winner=Pick(gpu.solution("hungry"), 1000, 0))
    job = RetuneRow(gpu.shape, LaunchOptions(), True, SearchSettings(), earlier)
    assert job._may_change(["released"], gpu)


def test_the_picks_of_other_shapes_are_timed_on_a_rested_gpu(monkeypatch):
    gpu = heated_gpu(monkeypatch)
    gpu.worker = SimpleNamespace(device=None, rest=Rest(), link=None)
    search = RowSearch(SearchSettings(others_picks=("lean",)), gpu, audit=False)
    search.checker = Mock()
    (pick,) = search._safe_picks_of_others(search.pick("hungry", 1190))
    assert pick.time_us == pytest.approx(1190 * 0.97)


def test_aiter_is_timed_on_a_rested_gpu_and_its_own_load_counts(monkeypatch):
    gpu = heated_gpu(monkeypatch, aiter=(30_000, 35_000))
    gpu.worker = Mock()
    monkeypatch.setattr(aiter_timing, "monotonic", lambda: gpu.now_s)
    monkeypatch.setattr(aiter_timing, "_aiter_launch", lambda *_: "aiter")
    clock = Mock(time=lambda name, launches: gpu._launch(name, None, launches, None, None))
    times = confirm(aiter_timing._Meter(gpu, clock), "lean", aiter_timing._AITER, 1000)
    assert (times.time_us, times.default_time_us) == (970, 30_000)
