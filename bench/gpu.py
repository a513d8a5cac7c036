"""Runs gemmtune's worker code and its peers on the GPU of this process."""

import gc
import math
import random
import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from statistics import median

from gemmtune.backends.discovery import find_devices, open_backend
from gemmtune.backends.gpu.timer import Timer
from gemmtune.backends.protocol import RefusedLaunchError
from gemmtune.gemm import Placement, Shape
from gemmtune.ipc.in_flight import SIZE_BYTES, InFlight
from gemmtune.ipc.messages import LowerBoundsFound, Quarantine, Settings, Tune
from gemmtune.journal.records import Covered, Screened, Tuned
from gemmtune.search.neighbours import Neighbours
from gemmtune.worker.launcher import JobState, Launcher, WorkerContext
from gemmtune.worker.tuning import tune_shape

_PLAIN_BATCH_LIMIT = 10
_JUDGE_ROUNDS, _JUDGE_INTERVAL_US, _JUDGE_MAX_LAUNCHES = 9, 1000, 96


class RecordingLink:
    """Takes the place of a worker's link, and keeps what it would report."""

    def __init__(self) -> None:
        self.rough_times_us: dict[int, float] = {}
        self.glances_us: dict[int, float] = {}
        self.neighbours = Neighbours()
        self.ranges: list[Covered] = []
        self.quarantine = Quarantine()

    def send(self, report: object) -> None:
        if isinstance(report, Screened):
            self.rough_times_us |= report.times_us
        elif isinstance(report, Covered):
            self.ranges.append(report)
        elif isinstance(report, LowerBoundsFound):
            self.neighbours.add_lower_bounds(report.shape, report.bounds)

    def poll(self) -> None:
        """The quarantine stays empty."""


class _RecordingLauncher(Launcher):
    def time_single_launch(self, index: int) -> float | None:
        if time_us := super().time_single_launch(index):
            self.worker.link.glances_us[index] = time_us
        return time_us


class _Restricted:
    """A problem with a smaller space."""

    def __init__(self, problem: object, space: Mapping[int, tuple[int, ...]]) -> None:
        self._problem, self.space = problem, space

    def __getattr__(self, name: str) -> object:
        setattr(self, name, getattr(self._problem, name))
        return getattr(self, name)


class _PlainTimer(Timer):
    uses_graphs = False


class Gpu:
    def __init__(self) -> None:
        name, devices = find_devices("auto", None)
        self.backend = open_backend(name, devices[0], None)
        self._plain_timer = _PlainTimer(self.backend.stream)
        self.link = RecordingLink()
        in_flight = InFlight(bytearray(SIZE_BYTES))
        self.worker = WorkerContext(self.backend, devices[0], self.link, in_flight, Settings())
        gc.freeze()  # as a worker does
        self.description = f"{devices[0].model}, {name} {self.backend.library_version}"

    def launcher(self, shape: Shape) -> closing[Launcher]:
        launcher = _RecordingLauncher(self.worker, JobState(shape))
        launcher.load()
        return closing(launcher)

    def load_kernels(self, shape: Shape) -> None:
        """The library loads code in a first launch. No search should be charged for that."""
        with self.launcher(shape) as launcher:
            launcher.gemm.arrange(Placement.ROTATING, launcher.gemm.suggested[0])
            for index in launcher.gemm.space:
                with suppress(RefusedLaunchError):
                    launcher.gemm.rotating_launcher(index)()
            launcher.gemm.settle()

    def tune(self, job: Tune, space: Mapping[int, tuple[int, ...]] | None) -> tuple[Tuned, float]:
        """gemmtune's result and its seconds, checks and audit included."""
        self.link.rough_times_us, self.link.glances_us = {}, {}
        began = time.perf_counter()
        with self.launcher(job.shape) as launcher:
            if space:
                launcher.gemm = _Restricted(launcher.gemm, space)
            return tune_shape(job, launcher), time.perf_counter() - began

    def search(self, method, shape: Shape, space: Iterable[int]) -> tuple[int, float]:
        """A peer's pick and its seconds, not counting the set-up of its operands."""
        with self.launcher(shape) as launcher:
            problem = launcher.gemm
            problem.arrange(Placement.ROTATING, problem.suggested[0])

            def run(index: int, warmups: int, runs: int) -> float | None:
                try:
                    return self._time(problem.rotating_launcher(index), warmups, runs)
                except RefusedLaunchError:
                    return None

            began = time.perf_counter()
            return method(run, problem.suggested, space), time.perf_counter() - began

    def judge(
        self, shape: Shape, picks: Mapping[str, int], rounds=_JUDGE_ROUNDS
    ) -> dict[str, float]:
        """The separate pass. A pick that is named twice is timed twice, which shows the noise."""
        rng, samples = random.Random(0), {name: [] for name in picks}
        with self.launcher(shape) as launcher:
            runnable = [
                name
                for name, index in picks.items()
                if launcher.time_single_launch(index) is not None
            ]
            typical_us = launcher.time(picks[runnable[0]], 4)
            launches = min(_JUDGE_MAX_LAUNCHES, math.ceil(_JUDGE_INTERVAL_US / typical_us))
            for _ in range(rounds):
                for name in rng.sample(runnable, len(runnable)):
                    samples[name].append(launcher.time(picks[name], launches))
        return {name: median(samples[name]) for name in runnable}

    def _time(self, launch, warmups: int, runs: int) -> float:
        """gemmtune's own timer, without a graph where that is cheaper."""
        timer = self.backend.timer if runs > _PLAIN_BATCH_LIMIT else self._plain_timer
        for _ in range(warmups):
            launch()
        for _ in range(2):
            timer.start_batch(launch, runs)
            if (time_us := timer.finish()) > 0:
                break
        return time_us
