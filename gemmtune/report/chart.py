"""Speed-up against M, as inline SVG."""

import math
from collections.abc import Sequence
from html import escape

from gemmtune.journal.records import Tuned

_WIDTH, _HEIGHT = 340, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 322, 12, 156
_LABEL_GAP = 40
_MOST_STEPS = 5


def speedup_ticks(rows: Sequence[Tuned]) -> list[float]:
    """One axis for all charts, so that they compare at a glance. It always includes 1."""
    speedups = [1.0, 1.05, *(row.speedup for row in rows if row.speedup)]
    low, high = min(speedups), max(speedups)
    steps = (digit * 10.0**power for power in range(-2, 12) for digit in (1, 2, 5))
    step = next(each for each in steps if (high - low) / each <= _MOST_STEPS)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [number * step for number in range(first, last + 1)]


def speedup_chart(title: str, rows: Sequence[Tuned], ticks: Sequence[float]) -> str:
    """`rows` are one layer's, and each has a speed-up. M is on a logarithmic axis."""
    rows = sorted(rows, key=lambda row: row.shape.m)
    first, last = (math.log2(row.shape.m) for row in (rows[0], rows[-1]))

    def x(m: int) -> float:
        share = (math.log2(m) - first) / (last - first) if last > first else 0.5
        return round(_LEFT + 8 + share * (_RIGHT - _LEFT - 16), 1)

    def y(speedup: float) -> float:
        return round(_BOTTOM - (speedup - ticks[0]) / (ticks[-1] - ticks[0]) * (_BOTTOM - _TOP), 1)

    parts = [f'<path class="even" d="M{_LEFT} {y(1)}H{_RIGHT}"/>']
    for tick in ticks:
        parts.append(f'<path class="grid" d="M{_LEFT} {y(tick)}H{_RIGHT}"/>')
        parts.append(f'<text class="y" x="{_LEFT - 6}" y="{y(tick) + 4}">{tick:g}x</text>')
    labelled: list[float] = []
    for m in sorted((row.shape.m for row in rows), key=lambda m: (m.bit_count() > 1, m)):
        if all(abs(x(m) - other) >= _LABEL_GAP for other in labelled):
            labelled.append(x(m))
            parts.append(f'<text x="{x(m)}" y="{_BOTTOM + 16}">{m}</text>')
    parts.append(f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_HEIGHT - 2}">M</text>')
    points = [(x(row.shape.m), y(row.speedup or 1)) for row in rows]
    parts.append(f'<polyline points="{" ".join(f"{at},{up}" for at, up in points)}"/>')
    parts += (
        f'<circle cx="{at}" cy="{up}" r="3"><title>M={row.shape.m}: {row.speedup:.2f}x</title>'
        "</circle>"
        for row, (at, up) in zip(rows, points, strict=True)
    )
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Speed-up against M">'
        f"{''.join(parts)}</svg></figure>"
    )
