"""This script runs every method on recorded timings, with no GPU.

Usage: python bench/replay.py [TABLE.npz...]

A table gives each solution's true time, and what a single launch adds to it; the noise is
simulated. gemmtune takes the tables in the order of a real run, and learns from those of the same
layer.
"""

import random
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, mean

sys.path.insert(0, str(Path(__file__).parents[1]))

from bench import peers, recorded
from bench.workloads import SUBSET_SIZE, in_tuning_order, subset
from gemmtune.journal.codes import Effort
from gemmtune.search.explore import Space, explore, leaders, lower_bounds_of
from gemmtune.search.neighbours import Neighbours
from gemmtune.search.race import THOROUGH, USUAL, confirm, race
from gemmtune.search.screen import Screen, contenders

RECORDED = Path(__file__).with_name("tables")
SUBSET_SEEDS = range(2, 7)
# These are an interval's fixed cost, its scatter and a kernel's scatter, as seen on Hopper.
INTERVAL_US, INTERVAL_SCATTER_US, KERNEL_SCATTER = 2.4, 0.4, 0.003
INTERVAL_LIMITS_US = 1.8, 5.0  # beyond them, a recorded excess is one single launch's noise


class ReplayMeter:
    """This meter answers with a table's times plus simulated noise, and counts the launches."""

    def __init__(
        self, times_us: dict[int, float], seed: int, excess_us: dict[int, float] | None = None
    ) -> None:
        self._times_us, self._excess_us = times_us, excess_us or {}
        self._rng = random.Random(seed)
        self.launches = 0

    def time_single_launch(self, index: int) -> float | None:
        return self._sample(index, 1, self._excess_us.get(index, INTERVAL_US))

    def time(self, index: int, launches: int) -> float | None:
        return self.run(index, 0, launches)

    def run(self, index: int, warmups: int, runs: int) -> float | None:
        """Times `runs` launches after `warmups` untimed ones, as the peers do."""
        least_us, most_us = INTERVAL_LIMITS_US
        if index in self._times_us:
            self.launches += warmups
        fixed_us = min(most_us, max(least_us, self._excess_us.get(index, INTERVAL_US)))
        return self._sample(index, runs, fixed_us)

    def _sample(self, index: int, launches: int, fixed_us: float) -> float | None:
        if index not in self._times_us:
            return None
        self.launches += launches
        kernel_us = self._times_us[index] * self._rng.gauss(1, KERNEL_SCATTER)
        return kernel_us + self._rng.gauss(fixed_us, INTERVAL_SCATTER_US) / launches


# A method returns its pick. One method object sees all the tables of a run.
Method = Callable[[ReplayMeter, recorded.Table, Space], int]


def our_search(effort: Effort = Effort.FULL, learns: bool = True) -> Method:
    """Returns gemmtune's search as a method. If it `learns`, each table gives hints to the next."""
    neighbours = Neighbours()

    def search(meter: ReplayMeter, table: recorded.Table, space: Space) -> int:
        screen, rng, hints = Screen(meter, {}), random.Random(0), neighbours.hints(table.shape)
        for index in table.suggested:
            screen.screen_solution(index)
        explore(screen, space, hints, effort, rng)
        rounds = THOROUGH if effort is Effort.EXHAUSTIVE else USUAL
        field = contenders(screen.times_us, lambda _: True, rounds[0])
        ranking = race(meter, field, screen.best_us, rng, rounds)
        if learns:
            neighbours.add(table.shape, leaders(screen, space, ranking), is_thorough=True)
            if not hints.bracketed:
                neighbours.add_lower_bounds(table.shape, lower_bounds_of(screen, hints))
        default = table.suggested[0]
        is_better = confirm(meter, ranking[0], default, screen.best_us).beats_default
        return ranking[0] if is_better else default

    return search


def methods() -> dict[str, Method]:
    """Returns a fresh set of all the methods, by name."""

    def peer(method: peers.Method) -> Method:
        return lambda meter, table, space: method(meter.run, table.suggested, space)

    return {
        "library default": lambda meter, table, space: table.suggested[0],
        "heuristic list": peer(peers.heuristic_list),
        **{name: peer(method) for name, method in peers.FULL_SEARCHES.items()},
        "gemmtune --exhaustive": our_search(Effort.EXHAUSTIVE, learns=False),
        "gemmtune, each shape alone": our_search(learns=False),
        "gemmtune": our_search(),
    }


def report(title: str, runs: list[list[tuple[recorded.Table, Space]]]) -> None:
    """Prints each method's regret and launches. Each run is a list of tables with their spaces."""
    ratios, launches = defaultdict(list), defaultdict(list)
    for run_number, cases in enumerate(runs):
        for name, method in methods().items():
            for case_number, (table, space) in enumerate(cases):
                times_us = table.times_us
                meter = ReplayMeter(times_us, 1000 * run_number + case_number, table.excess_us)
                best_us = min(times_us[index] for index in space if index in times_us)
                ratios[name].append(times_us[method(meter, table, space)] / best_us)
                launches[name].append(meter.launches)
    print(f"\n{title}\n\n| Method | Regret, geometric mean | At worst | Launches a shape |")
    print("|---|---:|---:|---:|")
    for name, values in ratios.items():
        regrets = f"{geometric_mean(values) - 1:.2%} | {max(values) - 1:.1%}"
        print(f"| {name} | {regrets} | {mean(launches[name]):,.0f} |")


def in_order(paths: list[Path]) -> list[recorded.Table]:
    """Loads the tables, in the order in which a run would tune their shapes."""
    by_shape = {table.shape: table for table in map(recorded.load, paths)}
    return [by_shape[shape] for shape in in_tuning_order(list(by_shape))]


def main() -> None:
    tables = in_order(list(map(Path, sys.argv[1:])) or sorted(RECORDED.glob("*.npz")))
    report(f"The whole space, {len(tables)} tables", [[(each, each.space) for each in tables]])
    subsets = [
        [(each, subset(each.space, each.suggested, seed)) for each in tables]
        for seed in SUBSET_SEEDS
    ]
    report(f"Random subsets of {SUBSET_SIZE:,}, {len(SUBSET_SEEDS)} a table", subsets)


if __name__ == "__main__":
    main()
