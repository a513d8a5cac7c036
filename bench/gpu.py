"""This module runs gemmtune's worker code, and its peers, on the GPU of this process."""

import gc
import math
import random
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from statistics import median
from typing import Any, cast

from bench.peers import Method
from gemmtune.backends.discovery import find_devices, open_backend
from gemmtune.backends.gpu.engine import GpuBackend, GpuGemm
from gemmtune.backends.gpu.timer import Timer
from gemmtune.backends.protocol import RefusedLaunchError
from gemmtune.backends.worker_backends import Backends
from gemmtune.choices import Choice
from gemmtune.consumers.served_calls import has_rival_kernels, served_sizes
from gemmtune.gemm import Placement, Shape, SolutionId
from gemmtune.ipc.in_flight import SIZE_BYTES, InFlight
from gemmtune.ipc.link import Link
from gemmtune.ipc.messages import LowerBoundsFound, Settings
from gemmtune.journal.records import Rejected, Screened, Tuned
from gemmtune.search.explore import Space
from gemmtune.search.neighbours import Neighbours
from gemmtune.verdicts import Verdicts
from gemmtune.worker.jobs.tune_row import TuneRow
from gemmtune.worker.launcher import JobState, Launcher, LaunchOptions, WorkerContext
from gemmtune.worker.row_search import AiterComparison, SearchSettings

_PLAIN_BATCH_LIMIT = 10
_JUDGE_ROUNDS, _JUDGE_INTERVAL_US, _JUDGE_MAX_LAUNCHES = 9, 1000, 96


def row_job(shape: Shape, audit: bool = True, **settings: Any) -> TuneRow:
    """Returns the job that tunes a shape's row. The keywords are fields of `SearchSettings`."""
    aiter = AiterComparison.WANTED if has_rival_kernels(shape) else AiterComparison.NOT_APPLICABLE
    search = SearchSettings(served=served_sizes(shape), aiter=aiter, **settings)
    return TuneRow(shape, LaunchOptions(), audit, search)


class RecordingLink:
    """This class takes the place of a worker's link, and keeps what the worker would report."""

    def __init__(self) -> None:
        self.rough_times_us: dict[SolutionId, float] = {}
        self.single_launches_us: dict[SolutionId, float] = {}
        self.neighbours = Neighbours()
        self.ranges: list[Choice] = []
        self.rejections: list[Rejected] = []
        self.verdicts = Verdicts()

    def send(self, report: object) -> None:
        if isinstance(report, Screened):
            self.rough_times_us.update(report.times_us)
        elif isinstance(report, Choice):
            self.ranges.append(report)
        elif isinstance(report, Rejected):
            self.rejections.append(report)
        elif isinstance(report, LowerBoundsFound):
            self.neighbours.add_lower_bounds(report.shape, report.bounds)

    def poll(self) -> None:
        """Does nothing, since there is no supervisor to send new verdicts."""


class _RecordingLauncher(Launcher):
    """This launcher also keeps the times of single launches, which a worker does not report."""

    def time_single_launch(self, solution_id: SolutionId) -> float | None:
        if time_us := super().time_single_launch(solution_id):
            cast(RecordingLink, self.worker.link).single_launches_us[solution_id] = time_us
        return time_us


class _Restricted:
    """This class stands for a `Gemm`, but offers only some of its solutions."""

    def __init__(self, gemm: object, space: Space) -> None:
        self._gemm, self.space = gemm, space

    def __getattr__(self, name: str) -> Any:
        # The attribute is kept, so that the timed search pays for this look-up only once.
        setattr(self, name, getattr(self._gemm, name))
        return getattr(self, name)


class _PlainTimer(Timer):
    """This timer never captures a graph."""

    uses_graphs = False


class Gpu:
    """This class opens the first GPU as a worker would, and runs searches and timings on it."""

    def __init__(self) -> None:
        name, devices = find_devices("auto", None)
        backend = open_backend(name, devices[0], None)
        assert isinstance(backend, GpuBackend), "this benchmark needs a GPU or the stand-in"
        self.backend = backend
        self._plain_timer = _PlainTimer(backend.stream)
        self.link = RecordingLink()
        self.worker = WorkerContext(
            backends=Backends(backend),
            device=devices[0],
            link=cast(Link, self.link),
            in_flight=InFlight(bytearray(SIZE_BYTES)),
            settings=Settings(),
        )
        gc.freeze()  # as a worker does
        self.description = f"{devices[0].model}, {name} {backend.library_version}"

    def launcher(self, shape: Shape) -> closing[Launcher]:
        """Sets a shape up for a new job, and forgets the rejections of earlier ones."""
        self.link.rejections = []
        launcher: Launcher = _RecordingLauncher(self.worker, JobState(shape))
        launcher.load()
        return closing(launcher)

    def load_kernels(self, shape: Shape) -> None:
        """Launches every solution once, so that no search pays for the library loading its code."""
        with self.launcher(shape) as launcher:
            gemm = cast(GpuGemm, launcher.gemm)
            gemm.arrange(Placement.ROTATING, gemm.suggested[0])
            for index in gemm.space:
                with suppress(RefusedLaunchError):
                    gemm.rotating_launcher(index)()
            gemm.settle()

    def tune(self, job: TuneRow, space: Space | None) -> tuple[Tuned, float]:
        """Returns gemmtune's result and its seconds, which include the checks and the audit."""
        self.link.rough_times_us, self.link.single_launches_us = {}, {}
        began = time.perf_counter()
        with self.launcher(job.shape) as launcher:
            if space:
                launcher.gemm = cast(GpuGemm, _Restricted(launcher.gemm, space))
            outcome = job.outcome(launcher)
            assert isinstance(outcome, Tuned), outcome
            return outcome, time.perf_counter() - began

    def search(self, method: Method, shape: Shape, space: Iterable[int]) -> tuple[int, float]:
        """Returns a peer's pick and its seconds, which leave out the set-up of its operands."""
        with self.launcher(shape) as launcher:
            gemm = cast(GpuGemm, launcher.gemm)
            gemm.arrange(Placement.ROTATING, gemm.suggested[0])

            def run(index: int, warmups: int, runs: int) -> float | None:
                try:
                    return self._time(gemm.rotating_launcher(index), warmups, runs)
                except RefusedLaunchError:
                    return None

            began = time.perf_counter()
            return method(run, gemm.suggested, space), time.perf_counter() - began

    def judge(
        self, shape: Shape, picks: Mapping[Any, SolutionId], rounds: int = _JUDGE_ROUNDS
    ) -> dict[Any, float]:
        """Times named picks in one separate pass, in shuffled rounds, and returns their medians.

        A pick that is named twice is timed twice, which shows the noise.
        """
        rng = random.Random(0)
        with self.launcher(shape) as launcher:
            runnable = [
                name
                for name, index in picks.items()
                if launcher.time_single_launch(index) is not None
            ]
            typical_us = _required(launcher.time(picks[runnable[0]], 4))
            launches = min(_JUDGE_MAX_LAUNCHES, math.ceil(_JUDGE_INTERVAL_US / typical_us))
            samples: dict[Any, list[float]] = {name: [] for name in runnable}
            for _ in range(rounds):
                for name in rng.sample(runnable, len(runnable)):
                    samples[name].append(_required(launcher.time(picks[name], launches)))
        return {name: median(times_us) for name, times_us in samples.items()}

    def _time(self, launch: Callable[[], None], warmups: int, runs: int) -> float:
        """Times launches with gemmtune's own timer, without a graph where that is cheaper."""
        timer = self.backend.timer if runs > _PLAIN_BATCH_LIMIT else self._plain_timer
        for _ in range(warmups):
            launch()
        for _ in range(2):
            timer.start_batch(launch, runs)
            if (time_us := timer.finish()) > 0:
                break
        return time_us


def _required(time_us: float | None) -> float:
    assert time_us is not None, "a solution that has run gave no time"
    return time_us
