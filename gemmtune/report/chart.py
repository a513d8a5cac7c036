"""A layer's times over its token counts, and the speed-up below them, as inline SVG."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from itertools import groupby

from gemmtune.choices import Timing
from gemmtune.report.layer_times import LayerTimes

_WIDTH, _HEIGHT = 400, 306
_LEFT, _RIGHT = 56, 392
_TIMES, _SPEEDUPS = (168, 10), (270, 198)  # the bottom and the top of each panel
_INSET, _LABEL_GAP = 14, 50
_MOST_TICKS, _MOST_DOTS = 6, 40

_Axis = Callable[[float], float]


def chart(layer: LayerTimes) -> str:
    """It needs two token counts. Those and the times are on logarithmic axes."""
    timings = layer.timings
    sizes = [each.tokens for each in timings] + [m for run in layer.unsafe for m in run]
    x = _axis(min(sizes), max(sizes), (_LEFT + _INSET, _RIGHT - _INSET), math.log)
    parts = [*_unsafe_bands(layer.unsafe, x), *_times(timings, x), *_speedups(timings, x)]
    labelled: list[float] = []
    powers = [1 << n for n in range(max(sizes).bit_length()) if 1 << n >= min(sizes)]
    for m in (max(sizes), min(sizes), *reversed(powers)):
        if all(abs(x(m) - other) >= _LABEL_GAP for other in labelled):
            labelled.append(x(m))
            parts.append(f'<text x="{x(m)}" y="{_SPEEDUPS[0] + 16}">{m:,}</text>')
    parts.append(f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_HEIGHT - 4}">tokens</text>')
    name = f"<b>{escape(layer.name)}</b> " if layer.name else ""
    return (
        f"<figure><figcaption>{name}{escape(layer.gemm)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="Default and tuned time against tokens">{"".join(parts)}</svg></figure>'
    )


def _axis(
    low: float, high: float, ends: tuple[int, int], scale: Callable[[float], float] = float
) -> _Axis:
    step = (ends[1] - ends[0]) / (scale(high) - scale(low))
    return lambda value: round(ends[0] + (scale(value) - scale(low)) * step, 1)


def _unsafe_bands(runs: Iterable[tuple[int, int]], x: _Axis) -> Iterator[str]:
    bands: list[list[float]] = []
    for first, last in sorted(runs):
        if bands and x(first) - 2 <= bands[-1][1]:
            bands[-1][1] = max(bands[-1][1], x(last) + 2)
        else:
            bands.append([x(first) - 2, x(last) + 2])
    for left, right in bands:
        outline = f"M{left:.1f} {_TIMES[1]}H{right:.1f}V{_SPEEDUPS[0]}H{left:.1f}z"
        yield f'<path class="unsafe" d="{outline}"/>'


def _times(timings: Sequence[Timing], x: _Axis) -> Iterator[str]:
    times_us = [us for each in timings for us in (each.time_us, each.default_us) if us]
    low, high = min(times_us) / 1.05, max(times_us) * 1.05
    for digits in ((1, 2, 3, 4, 5, 6, 8), (1, 2, 5), (1, 3), (1,)):
        steps = [digit * 10.0**power for power in range(-6, 12) for digit in digits]
        ticks = [step for step in steps if step <= low][-1:]
        ticks += [step for step in steps if low < step < high]
        ticks += [step for step in steps if step >= high][:1]
        if len(ticks) <= _MOST_TICKS:
            break
    y = _axis(ticks[0], ticks[-1], _TIMES, math.log)
    for tick in ticks:
        yield _grid_line(y(tick), f"{tick / 1000:g} ms" if tick >= 1000 else f"{tick:g} µs")
    yield from _line("default", [(each.tokens, each.default_us) for each in timings], x, y)
    yield from _line("tuned", [(each.tokens, each.time_us) for each in timings], x, y)


def _speedups(timings: Sequence[Timing], x: _Axis) -> Iterator[str]:
    points = [(each.tokens, each.default_us and each.default_us / each.time_us) for each in timings]
    speedups = [1.0, 1.05, *(speedup for _, speedup in points if speedup)]
    low, high = min(speedups), max(speedups)
    steps = (digit * 10.0**power for power in range(-2, 12) for digit in (1, 2, 5))
    step = next(each for each in steps if (high - low) / each <= 3)
    first, last = math.floor(low / step + 0.05), math.ceil(high / step - 1e-9)
    y = _axis(first * step, last * step, _SPEEDUPS)
    for tick in range(first, last + 1):
        yield _grid_line(y(tick * step), f"{tick * step:g}x")
    yield from _line("speedup", points, x, y)


def _grid_line(y: float, label: str) -> str:
    return (
        f'<path class="grid" d="M{_LEFT} {y}H{_RIGHT}"/>'
        f'<text class="y" x="{_LEFT - 6}" y="{y + 4:.1f}">{label}</text>'
    )


def _line(
    kind: str, points: Sequence[tuple[int, float | None]], x: _Axis, y: _Axis
) -> Iterator[str]:
    """It breaks where there is no value."""
    for _, piece in groupby(points, key=lambda point: not point[1]):
        places = [(x(m), y(value)) for m, value in piece if value]
        if len(places) > 1:
            yield f'<polyline class="{kind}" points="{" ".join(f"{a},{b}" for a, b in places)}"/>'
        if len(points) <= _MOST_DOTS or len(places) == 1:
            yield from (f'<circle class="{kind}" cx="{a}" cy="{b}" r="2.5"/>' for a, b in places)
