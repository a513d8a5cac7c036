"""How far a model's covered sizes are behind the best solution at each.

    python -m tests.standin --arch gfx950 --memory-mib 16000 -- python -m bench.coverage_regret

The workers' own search chooses the rows and the ranges, with no checks: on the stand-in the host
would compute every product. Each sampled size then gets a look at every solution. On the stand-in
this tests the search against a model of time, and says nothing of a GPU's speed.
"""

import argparse
import math
import random
from collections import Counter
from contextlib import closing
from statistics import geometric_mean, mean

from gemmtune.supervisor.scheduling.spans import plan_spans
from gemmtune.worker.coverage import cover_span
from gemmtune.worker.tuning import tune_shape

from bench.gpu import Gpu
from bench.in_model import BANDS, LARGEST, MODELS, SMALLEST, layers_of
from bench.tabulate import table
from gemmtune.gemm import DType, Shape
from gemmtune.inputs.models.source import CHUNK_SIZES, GRAPH_SIZES
from gemmtune.ipc.messages import Tune
from gemmtune.search.neighbours import Neighbours
from gemmtune.search.screen import ranked
from gemmtune.sizes import Sizes
from gemmtune.supervisor.plan import Plan
from gemmtune.worker.launcher import JobState, Launcher

DRAWS, FINALISTS, ROUNDS = 400, 12, 5
samples = Counter()


class _Unchecked(Launcher):
    """It has no operands' values, and no GPU to rest."""

    def load(self, reference=None) -> None: ...

    def flaw(self, *arguments, **keywords) -> None: ...

    def open_at(self, m: int) -> Launcher:
        return _Unchecked(self.worker, self.job_state, m)

    def _sample(self, *arguments) -> float | None:
        samples["taken"] += 1
        time_us = super()._sample(*arguments)
        self.job_state.rested_at = 0.0
        return time_us


def launcher_for(gpu: Gpu, shape: Shape) -> closing[Launcher]:
    return closing(_Unchecked(gpu.worker, JobState(shape, may_load_gpu=False)))


def choose(gpu: Gpu, layer: Shape) -> tuple[dict[int, int], int]:
    """The solution for each M, and how many samples the ranges took."""
    plan = Plan([layer.with_m(m) for m in GRAPH_SIZES + CHUNK_SIZES], up_to=LARGEST)
    neighbours, chosen = Neighbours(), {}
    gpu.link.neighbours, gpu.link.ranges = neighbours, []
    for shape in plan.in_order():
        with launcher_for(gpu, shape) as launcher:
            row = tune_shape(Tune(shape, audit=False, hints=neighbours.hints(shape)), launcher)
        neighbours.add(shape, row.search.leaders, is_thorough=True)
        chosen[shape.m] = (row.exact_size or row.winner).solution.index
    samples.clear()
    for span in plan_spans(plan, plan.shapes):
        shape, sizes = span.shape, Sizes.of_runs(span.sizes)
        hints, candidates = neighbours.hints(shape), neighbours.leaders_around(shape, sizes.first)
        with launcher_for(gpu, shape) as launcher:
            cover_span(
                Tune(shape, audit=False, hints=hints, sizes=sizes, row_leaders=candidates), launcher
            )
    for each in gpu.link.ranges:
        chosen |= dict.fromkeys(Sizes.of_runs(each.sizes), each.solution.index)
    return chosen, samples["taken"]


def ratios_at(gpu: Gpu, shape: Shape, ours: int) -> tuple[float, float]:
    """Our time over the best's, and over the default's."""
    with launcher_for(gpu, shape) as launcher:
        default = launcher.gemm.suggested[0]
        rough_times_us = {
            index: launcher.time_single_launch(index) or math.inf for index in launcher.gemm.space
        }
        times_us = {
            index: mean(launcher.time(index, 4) or math.inf for _ in range(ROUNDS))
            for index in {ours, default, *ranked(rough_times_us)[:FINALISTS]}
        }
    return times_us[ours] / min(times_us.values()), times_us[ours] / times_us[default]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", choices=MODELS, default="llama-70b")
    model, gpu, rng = parser.parse_args().model, Gpu(), random.Random(0)
    found, taken = [], 0
    for n, k in layers_of(model):
        chosen, count = choose(gpu, layer := Shape(1, n, k, DType.BF16, DType.BF16))
        taken += count
        for _ in range(DRAWS):
            m = round(math.exp(rng.uniform(math.log(SMALLEST), math.log(LARGEST))))
            found.append((m, *ratios_at(gpu, layer.with_m(m), chosen[m])))
    regrets = [
        geometric_mean(regret for m, regret, _ in found if first <= m <= last)
        for first, last in (*BANDS, (SMALLEST, LARGEST))
    ]
    worst = max(regret for _, regret, _ in found), max(ratio for *_, ratio in found)
    header = ["Model", *(f"{first} to {last:,}" for first, last in BANDS), "All", "Worst"]
    header += ["Worst against the default", "Samples for the ranges"]
    row = [model, *(f"{each - 1:.2%}" for each in (*regrets, *worst)), f"{taken:,}"]
    table(f"Time above the best solution's: {gpu.description}", header, [row])


if __name__ == "__main__":
    main()
