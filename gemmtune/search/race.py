"""Ranks the contenders, and confirms the winner against the default."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple, Protocol

TIE = 0.005
_MIN_INTERVAL_US = 100  # HIP's events are too rough for less
_MAX_LAUNCHES = 32
_CHEAP_LAUNCHES = 8  # a launch costs the host 25 us, so longer intervals are for longer kernels
_CONFIRM_INTERVAL_US, _BRIEF_INTERVAL_US = 600, 60
_CONFIRM_PAIRS, _FEW_PAIRS = 7, 3
_PLAIN_GAIN = 0.025  # in each of the first few pairs, which makes the rest needless
_SLOW_US = 10_000


class Meter(Protocol):
    """Times are microseconds a launch, or None for a solution that may not or cannot run."""

    def time_single_launch(self, solution_id: int) -> float | None:
        """One launch. It may come out too low, or a few microseconds too high."""

    def time(self, solution_id: int, launches: int) -> float | None: ...


class Round(NamedTuple):
    """So many may run in it, if they are within `margin` of the best."""

    places: int
    margin: float
    interval_us: float


USUAL = (Round(12, 0.05, 50), Round(4, 0.02, 300), Round(3, 0.01, 500))
THOROUGH = (Round(48, 0.1, 100), Round(12, 0.04, 300), Round(5, 0.02, 500), Round(3, 0.01, 500))


def launches_to_fill(interval_us: float, time_us: float) -> int:
    wanted, needed = (math.ceil(us / max(time_us, 1e-3)) for us in (interval_us, _MIN_INTERVAL_US))
    return max(1, min(_MAX_LAUNCHES, wanted, max(needed, _CHEAP_LAUNCHES)))


def race(
    meter: Meter,
    contenders: Sequence[int],
    typical_us: float,
    rng: random.Random,
    rounds: Sequence[Round] = USUAL,
) -> list[int]:
    """Best first. All run in the first round, and shuffling keeps the order from favouring any."""
    samples: dict[int, list[float]] = {solution_id: [] for solution_id in contenders}
    running, dropped = list(samples), list[int]()
    for number, (places, margin, interval_us) in enumerate(rounds):
        if number:
            limit_us = typical_us * (1 + margin)
            staying = sum(
                median(samples[solution_id]) <= limit_us for solution_id in running[:places]
            )
            running, dropped = running[:staying], running[staying:] + dropped
            if len(running) < 2:
                break
        launches = launches_to_fill(interval_us, typical_us)
        timed = ((i, meter.time(i, launches)) for i in rng.sample(running, len(running)))
        times_us = {solution_id: time_us for solution_id, time_us in timed if time_us is not None}
        if not times_us:
            return dropped
        # What all gained or lost since the last round is the clock's doing.
        drift = median(us / median(samples[i] or [us]) for i, us in times_us.items())
        for solution_id, time_us in times_us.items():
            samples[solution_id].append(time_us / drift)
        running = sorted(times_us, key=lambda solution_id: median(samples[solution_id]))
        typical_us = median(samples[running[0]])
    return running + dropped


@dataclass(frozen=True)
class Confirmation:
    time_us: float
    default_time_us: float | None
    beats_default: bool


def confirm(
    meter: Meter,
    winner: int,
    default: int | None,
    typical_us: float,
    briefly: bool = False,
    tie: float = TIE,
    until_lost: bool = False,
) -> Confirmation | None:
    """Fresh samples, since those that made the winner are biased in its favour."""
    launches = launches_to_fill(_BRIEF_INTERVAL_US if briefly else _CONFIRM_INTERVAL_US, typical_us)
    most_pairs = _FEW_PAIRS if briefly or typical_us > _SLOW_US else _CONFIRM_PAIRS
    samples: dict[int, list[float]] = {i: [] for i in (winner, default) if i is not None}
    ours, theirs = samples[winner], samples[default] if default is not None else []
    for pairs in range(1, most_pairs + 1):
        for solution_id in list(samples)[:: -1 if pairs % 2 else 1]:
            if (time_us := meter.time(solution_id, launches)) is not None:
                samples[solution_id].append(time_us)
        gains = [1 - own / other for own, other in zip(ours, theirs, strict=False)]
        is_plain = ours is theirs or all(gain > tie + _PLAIN_GAIN for gain in gains)
        if (pairs >= _FEW_PAIRS and is_plain) or (until_lost and min(gains, default=1) <= 0):
            break
    if len(ours) < pairs:
        return None
    if len(theirs) < pairs:
        return Confirmation(median(ours), None, beats_default=True)
    is_clear = (
        median(ours) < median(theirs) * (1 - tie) and sum(g > 0 for g in gains) > pairs * 2 / 3
    )
    return Confirmation(median(ours), median(theirs), is_clear)
