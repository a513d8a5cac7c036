"""This lays out a layer's chart: its times over its token counts, and the speed-up below them.

It computes positions and labels only. `chart.html` draws them as SVG.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from gemmtune.choices import Timing
from gemmtune.report.status.layer_times import LayerTimes
from gemmtune.sizes import Runs

_INSET, _LABEL_GAP, _BAND_MARGIN = 14, 50, 2
_MOST_TICKS, _MOST_DOTS = 6, 40

_Axis = Callable[[float], float]


class Frame(NamedTuple):
    """These are the edges of a chart and of its two panels, in pixels from the top left."""

    width: int = 400
    height: int = 306
    left: int = 56
    right: int = 392
    times_top: int = 10
    times_bottom: int = 168
    speedups_top: int = 198
    speedups_bottom: int = 270


FRAME = Frame()


class Tick(NamedTuple):
    """This is a label, with its position along an axis."""

    position: float
    label: str


class Band(NamedTuple):
    """This is a stretch of the token axis in which the default is unsafe."""

    left: float
    right: float


@dataclass(frozen=True)
class Line:
    """This is an unbroken piece of one curve."""

    curve: str  # default, tuned or speedup
    points: list[tuple[float, float]]
    has_dots: bool


@dataclass(frozen=True)
class Chart:
    """This is all that is drawn for one layer."""

    times: LayerTimes
    unsafe_bands: list[Band]
    token_ticks: list[Tick]
    grid_lines: list[Tick]
    lines: list[Line]


def chart_of(times: LayerTimes) -> Chart:
    """Lays out a layer's chart, with its token counts and times on logarithmic axes."""
    sizes = [each.tokens for each in times.timings]
    for run in times.unsafe_default_runs:
        sizes += run
    smallest, largest = min(sizes), max(sizes)
    x = _axis(smallest, largest, FRAME.left + _INSET, FRAME.right - _INSET, math.log)
    time_grid, time_lines = _times_panel(times.timings, x)
    speedup_grid, speedup_lines = _speedups_panel(times.timings, x)
    return Chart(
        times,
        unsafe_bands=_unsafe_bands(times.unsafe_default_runs, x),
        token_ticks=_token_ticks(smallest, largest, x),
        grid_lines=time_grid + speedup_grid,
        lines=time_lines + speedup_lines,
    )


def _axis(
    low: float, high: float, start: int, end: int, scale: Callable[[float], float] = float
) -> _Axis:
    """Returns the function that puts the values from low to high between two positions."""
    step = (end - start) / (scale(high) - scale(low))
    return lambda value: round(start + (scale(value) - scale(low)) * step, 1)


def _token_ticks(smallest: int, largest: int, x: _Axis) -> list[Tick]:
    """Labels both ends of the token axis, and the powers of two for which there is room."""
    powers = [1 << n for n in range(largest.bit_length()) if 1 << n >= smallest]
    ticks: list[Tick] = []
    for tokens in [largest, smallest, *reversed(powers)]:
        if all(abs(x(tokens) - other.position) >= _LABEL_GAP for other in ticks):
            ticks.append(Tick(x(tokens), f"{tokens:,}"))
    return ticks


def _unsafe_bands(runs: Runs, x: _Axis) -> list[Band]:
    """Returns a band for each run, and joins those that would overlap."""
    bands: list[Band] = []
    for first, last in runs:
        left, right = x(first) - _BAND_MARGIN, x(last) + _BAND_MARGIN
        if bands and left <= bands[-1].right:
            bands[-1] = Band(bands[-1].left, max(bands[-1].right, right))
        else:
            bands.append(Band(left, right))
    return bands


def _times_panel(timings: Sequence[Timing], x: _Axis) -> tuple[list[Tick], list[Line]]:
    times_us = [us for each in timings for us in (each.time_us, each.default_us) if us]
    ticks_us = _round_times_around(min(times_us) / 1.05, max(times_us) * 1.05)
    y = _axis(ticks_us[0], ticks_us[-1], FRAME.times_bottom, FRAME.times_top, math.log)
    grid = [Tick(y(us), f"{us / 1000:g} ms" if us >= 1000 else f"{us:g} µs") for us in ticks_us]
    lines = _lines("default", [(each.tokens, each.default_us) for each in timings], x, y)
    lines += _lines("tuned", [(each.tokens, each.time_us) for each in timings], x, y)
    return grid, lines


def _round_times_around(low_us: float, high_us: float) -> list[float]:
    """Returns a few round times, from just below the low one to just above the high one."""
    for digits in ((1, 2, 3, 4, 5, 6, 8), (1, 2, 5), (1, 3), (1,)):
        steps = [digit * 10.0**power for power in range(-6, 12) for digit in digits]
        ticks = [step for step in steps if step <= low_us][-1:]
        ticks += [step for step in steps if low_us < step < high_us]
        ticks += [step for step in steps if step >= high_us][:1]
        if len(ticks) <= _MOST_TICKS:
            break
    return ticks


def _speedups_panel(timings: Sequence[Timing], x: _Axis) -> tuple[list[Tick], list[Line]]:
    points = [
        (each.tokens, each.default_us / each.time_us if each.default_us else None)
        for each in timings
    ]
    shown = [1.0, 1.05] + [speedup for _, speedup in points if speedup]
    low, high = min(shown), max(shown)
    steps = (digit * 10.0**power for power in range(-2, 12) for digit in (1, 2, 5))
    step = next(each for each in steps if (high - low) / each <= 3)
    first, last = math.floor(low / step + 0.05), math.ceil(high / step - 1e-9)
    y = _axis(first * step, last * step, FRAME.speedups_bottom, FRAME.speedups_top)
    grid = [Tick(y(tick * step), f"{tick * step:g}x") for tick in range(first, last + 1)]
    return grid, _lines("speedup", points, x, y)


def _lines(
    curve: str, values: Sequence[tuple[int, float | None]], x: _Axis, y: _Axis
) -> list[Line]:
    """Returns the pieces of a curve, which breaks where a token count has no value."""
    lines = []
    for _, piece in groupby(values, key=lambda pair: not pair[1]):
        if points := [(x(tokens), y(value)) for tokens, value in piece if value]:
            has_dots = len(values) <= _MOST_DOTS or len(points) == 1
            lines.append(Line(curve, points, has_dots))
    return lines
