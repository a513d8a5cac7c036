"""Ranks the contenders, and confirms the winner against the default."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Protocol

# For each round: its interval, then how far behind the best and how many may stay in.
_ROUNDS = ((100, 0.04, 12), (300, 0.02, 5), (500, 0.01, 3), (500, 0.0, 1))
_CONFIRM_INTERVAL_US, _BRIEF_INTERVAL_US = 600, 60
_CONFIRM_PAIRS, _FEW_PAIRS = 7, 3
_SLOW_US = 10_000
TIE = 0.005
_MAX_LAUNCHES = 32


class Meter(Protocol):
    """Times are microseconds a launch, or None for a solution that may not or cannot run."""

    def glance(self, index: int) -> float | None:
        """One launch. It may come out too low, or a few microseconds too high."""

    def time(self, index: int, launches: int) -> float | None: ...


def launches_to_fill(interval_us: float, time_us: float) -> int:
    return max(1, min(_MAX_LAUNCHES, math.ceil(interval_us / max(time_us, 1e-3))))


def race(
    meter: Meter, contenders: Sequence[int], typical_us: float, rng: random.Random
) -> list[int]:
    """Best first. Shuffled rounds keep a drifting clock from favouring anyone."""
    samples: dict[int, list[float]] = {index: [] for index in contenders}
    running, dropped = list(samples), list[int]()
    for interval_us, margin, places in _ROUNDS:
        launches = launches_to_fill(interval_us, typical_us)
        for index in rng.sample(running, len(running)):
            if (time_us := meter.time(index, launches)) is None:
                running.remove(index)
            else:
                samples[index].append(time_us)
        if len(running) < 2:
            break
        running.sort(key=lambda index: median(samples[index]))
        typical_us = median(samples[running[0]])
        staying = sum(median(samples[i]) <= typical_us * (1 + margin) for i in running[:places])
        running, dropped = running[:staying], running[staying:] + dropped
        if len(running) < 2:
            break
    return running + dropped


@dataclass(frozen=True)
class Confirmation:
    time_us: float
    default_time_us: float | None
    beats_default: bool


def confirm(
    meter: Meter, winner: int, default: int | None, typical_us: float, briefly: bool = False
) -> Confirmation | None:
    """Fresh samples, since those that made the winner are biased in its favour."""
    launches = launches_to_fill(_BRIEF_INTERVAL_US if briefly else _CONFIRM_INTERVAL_US, typical_us)
    pairs = _FEW_PAIRS if briefly or typical_us > _SLOW_US else _CONFIRM_PAIRS
    samples: dict[int, list[float]] = {i: [] for i in (winner, default) if i is not None}
    for pair in range(pairs):
        for index in list(samples)[:: 1 if pair % 2 else -1]:
            if (time_us := meter.time(index, launches)) is not None:
                samples[index].append(time_us)
    ours, theirs = samples[winner], samples[default] if default is not None else []
    if len(ours) < pairs:
        return None
    if len(theirs) < pairs:
        return Confirmation(median(ours), None, beats_default=True)
    wins = sum(own < other for own, other in zip(ours, theirs, strict=True))
    is_clear = median(ours) < median(theirs) * (1 - TIE) and wins > pairs * 2 / 3
    return Confirmation(median(ours), median(theirs), is_clear)
