"""Recorded timing tables: every solution's time at one shape, in a compact file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

import msgspec
import numpy as np

from gemmtune.gemm import Shape

_STEPS_AN_OCTAVE = 1024  # times are kept to 0.07 %


@dataclass(frozen=True)
class Table:
    shape: Shape
    space: dict[int, tuple[int, ...]]
    suggested: list[int]
    times_us: dict[int, float]  # without the solutions that did not run


def save(
    path: Path,
    shape: Shape,
    space: Mapping[int, tuple[int, ...]],
    suggested: Sequence[int],
    times_us: Mapping[int, float],
) -> None:
    families = list({family[0]: family for family in space.values()}.values())
    indices = [index for family in families for index in family]
    steps = np.log2([max(1.0, times_us.get(index, 1.0)) for index in indices]) * _STEPS_AN_OCTAVE
    np.savez_compressed(
        path,
        shape=np.frombuffer(msgspec.json.encode(shape), np.uint8),
        family_sizes=np.array([len(family) for family in families]),
        index_steps=np.diff(indices, prepend=0),
        suggested=np.array(suggested),
        time_steps=steps.round().astype(np.uint16),
    )


def load(path: Path) -> Table:
    with np.load(path) as stored:
        indices = np.cumsum(stored["index_steps"]).tolist()
        ends = accumulate(stored["family_sizes"].tolist(), initial=0)
        families = [tuple(indices[start:end]) for start, end in pairwise(ends)]
        steps = zip(indices, stored["time_steps"].tolist(), strict=True)
        return Table(
            msgspec.json.decode(stored["shape"].tobytes(), type=Shape),
            {index: family for family in families for index in family},
            stored["suggested"].tolist(),
            {index: 2 ** (step / _STEPS_AN_OCTAVE) for index, step in steps if step},
        )
