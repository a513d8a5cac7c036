"""This module stores every solution's time at one shape, as a table in a compact file."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import median

import msgspec
import numpy as np

from gemmtune.gemm import Shape

_STEPS_AN_OCTAVE = 1024  # times are kept to 0.07 %
_HOPELESS_FACTOR, _HOPELESS_STEPS = 1.5, 64  # and those of the hopeless to 4 %
_EXCESS_STEP_US = 0.1


@dataclass(frozen=True)
class Table:
    """A table holds the true times of a shape's solutions, as recorded on a GPU."""

    shape: Shape
    space: Mapping[int, tuple[int, ...]]
    suggested: list[int]
    times_us: dict[int, float]  # without the solutions that did not run
    excess_us: dict[int, float]  # what a single launch adds to that; only for the fastest


def from_samples(
    shape: Shape,
    space: Mapping[int, tuple[int, ...]],
    suggested: list[int],
    *,
    single_launches_us: Mapping[int, float],
    rough_times_us: Mapping[int, float],
    refined_us: Mapping[int, float],
) -> Table:
    """Makes a table from an exhaustive search and from refined times of its best solutions.

    A screening time is too high by an interval's fixed cost, which the refined times show.
    """
    cost_us = median(
        rough_times_us[i] - time_us for i, time_us in refined_us.items() if i in rough_times_us
    )
    best_us = min(refined_us.values())
    times_us = {i: max(best_us, time_us - cost_us) for i, time_us in rough_times_us.items()}
    times_us |= refined_us
    excess_us = {
        index: single_launch_us - times_us[index]
        for index, single_launch_us in single_launches_us.items()
        if times_us.get(index, np.inf) < best_us * _HOPELESS_FACTOR
    }
    return Table(shape, space, suggested, times_us, excess_us)


def save(path: Path, table: Table) -> None:
    """Writes a table, with its times rounded to steps that compress well."""
    families = [family for index, family in table.space.items() if index == family[0]]
    indices = [index for family in families for index in family]
    times_us = np.array([max(1.0, table.times_us.get(index, 1.0)) for index in indices])
    coarseness = np.where(
        times_us > min(table.times_us.values()) * _HOPELESS_FACTOR, _HOPELESS_STEPS, 1
    )
    time_steps = (np.log2(times_us) * _STEPS_AN_OCTAVE / coarseness).round() * coarseness
    excess_us = np.array([table.excess_us.get(index, 0.0) for index in indices])
    np.savez_compressed(
        path,
        shape=np.frombuffer(msgspec.json.encode(table.shape), np.uint8),
        family_sizes=np.array([len(family) for family in families]),
        index_steps=np.diff(indices, prepend=0),
        suggested=np.array(table.suggested),
        time_steps=time_steps.astype(np.uint16),
        excess_steps=(excess_us / _EXCESS_STEP_US).round().clip(0, 255).astype(np.uint8),
    )


def load(path: Path) -> Table:
    """Reads a table that `save` wrote."""
    with np.load(path) as stored:
        indices = np.cumsum(stored["index_steps"]).tolist()
        ends = accumulate(stored["family_sizes"].tolist(), initial=0)
        families = [tuple(indices[start:end]) for start, end in pairwise(ends)]
        times, excesses = (
            zip(indices, stored[name].tolist(), strict=True)
            for name in ("time_steps", "excess_steps")
        )
        return Table(
            msgspec.json.decode(stored["shape"].tobytes(), type=Shape),
            {index: family for family in families for index in family},
            stored["suggested"].tolist(),
            {index: 2 ** (step / _STEPS_AN_OCTAVE) for index, step in times if step},
            {index: step * _EXCESS_STEP_US for index, step in excesses if step},
        )
