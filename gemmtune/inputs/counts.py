"""Reads a list of numbers and ranges from the command line, such as `1,2,4,8-64:8`."""

import re

from gemmtune.inputs.cells import parse_dimension
from gemmtune.inputs.problems import quoted

MAX_COUNTS = 100_000

_ITEM = re.compile(r"([0-9]+)(?:-([0-9]+)(?::([0-9]+))?)?")


def parse_counts(text: str) -> tuple[int, ...]:
    """Each number once, in order. A range includes its end if the step lands on it."""
    counts: dict[int, None] = {}
    for item in map(str.strip, text.split(",")):
        match = _ITEM.fullmatch(item)
        try:
            if not match:
                raise ValueError("expected a number or a range FIRST-LAST:STEP, as in 1,2,8-64:8")
            first, last, step = map(
                parse_dimension, (match[1], match[2] or match[1], match[3] or "1")
            )
            if last < first:
                raise ValueError("expected the smaller number first")
        except ValueError as error:
            raise ValueError(f"found {quoted(item)}; {error}") from None
        values = range(first, last + 1, step)
        if len(counts) + len(values) > MAX_COUNTS:
            raise ValueError(f"expected at most {MAX_COUNTS:,} values")
        counts.update(dict.fromkeys(values))
    return tuple(counts)
