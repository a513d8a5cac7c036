"""Every method on recorded timing tables, with no GPU: python bench/replay.py [TABLE.npz...]

A table gives each solution's true time; the noise is simulated. gemmtune gets no help from
neighbouring shapes here, so this is its cost on a shape that stands alone.
"""

import random
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, mean

sys.path.insert(0, str(Path(__file__).parents[1]))

from bench import peers, recorded
from bench.workloads import SUBSET_SIZE, subset
from gemmtune.outcomes import Effort
from gemmtune.search.explore import Hints, explore
from gemmtune.search.race import confirm, race
from gemmtune.search.screen import Screen, contenders

RECORDED = Path(__file__).with_name("tables")
SUBSET_SEEDS = range(5)
# As seen on an H100: an interval's fixed cost and its scatter, and the scatter of the kernel.
INTERVAL_US, INTERVAL_SCATTER_US, KERNEL_SCATTER = 2.7, 0.6, 0.003


class ReplayMeter:
    def __init__(self, times_us: dict[int, float], seed: int) -> None:
        self._times_us, self._rng = times_us, random.Random(seed)
        self.launches = 0

    def glance(self, index: int) -> float | None:
        return self.time(index, 1)

    def time(self, index: int, launches: int) -> float | None:
        return self.run(index, 0, launches)

    def run(self, index: int, warmups: int, runs: int) -> float | None:
        if index not in self._times_us:
            return None
        self.launches += warmups + runs
        kernel_us = self._times_us[index] * self._rng.gauss(1, KERNEL_SCATTER)
        return kernel_us + self._rng.gauss(INTERVAL_US, INTERVAL_SCATTER_US) / runs


def our_search(effort: Effort):
    def search(meter: ReplayMeter, suggested: list[int], space: dict) -> int:
        screen, rng = Screen(meter, {}), random.Random(0)
        for index in suggested:
            screen.look(index)
        explore(screen, space, Hints(), effort, rng)
        field = contenders(screen.times_us, lambda index: True)
        winner = race(meter, field, screen.best_us, rng)[0]
        return (
            winner
            if confirm(meter, winner, suggested[0], screen.best_us).beats_default
            else suggested[0]
        )

    return search


def peer(method):
    return lambda meter, suggested, space: method(meter.run, suggested, space)


METHODS = {
    "library default": lambda meter, suggested, space: suggested[0],
    "heuristic list": peer(peers.heuristic_list),
    **{name: peer(method) for name, method in peers.FULL_SEARCHES.items()},
    "gemmtune --exhaustive": our_search(Effort.EXHAUSTIVE),
    "gemmtune": our_search(Effort.FULL),
}


def report(title: str, cases: list[tuple[recorded.Table, dict]]) -> None:
    ratios, launches = defaultdict(list), defaultdict(list)
    for seed, (table, space) in enumerate(cases):
        best_us = min(table.times_us[index] for index in space if index in table.times_us)
        for name, method in METHODS.items():
            meter = ReplayMeter(table.times_us, seed)
            ratios[name].append(table.times_us[method(meter, table.suggested, space)] / best_us)
            launches[name].append(meter.launches)
    print(f"\n{title}\n\n| Method | Regret, geometric mean | At worst | Launches a shape |")
    print("|---|---:|---:|---:|")
    for name, values in ratios.items():
        regrets = f"{geometric_mean(values) - 1:.1%} | {max(values) - 1:.1%}"
        print(f"| {name} | {regrets} | {mean(launches[name]):,.0f} |")


def main() -> None:
    paths = list(map(Path, sys.argv[1:])) or sorted(RECORDED.glob("*.npz"))
    tables = [recorded.load(path) for path in paths]
    report(f"The whole space, {len(tables)} tables", [(each, each.space) for each in tables])
    subsets = [
        (each, subset(each.space, each.suggested, seed)) for each in tables for seed in SUBSET_SEEDS
    ]
    report(f"Random subsets of {SUBSET_SIZE:,}, {len(SUBSET_SEEDS)} a table", subsets)


if __name__ == "__main__":
    main()
