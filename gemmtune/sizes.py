"""Sets of token counts. A model has tens of thousands, so they are kept as the bits of an int."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

Runs = tuple[tuple[int, int], ...]  # the first and the last of consecutive sizes, ascending


@dataclass(frozen=True)
class Sizes:
    bits: int = 0

    @classmethod
    def between(cls, first: int, last: int) -> "Sizes":
        return cls((2 << last) - (1 << first) if first <= last else 0)

    @classmethod
    def of(cls, sizes: Iterable[int]) -> "Sizes":
        return cls(sum(1 << m for m in set(sizes)))

    @classmethod
    def of_runs(cls, runs: Runs) -> "Sizes":
        return cls(sum((2 << last) - (1 << first) for first, last in runs))

    @property
    def runs(self) -> Runs:
        ones = re.finditer("1+", f"{self.bits:b}"[::-1])
        return tuple((run.start(), run.end() - 1) for run in ones)

    @property
    def first(self) -> int:
        return (self.bits & -self.bits).bit_length() - 1

    @property
    def last(self) -> int:
        return self.bits.bit_length() - 1

    def __or__(self, other: "Sizes") -> "Sizes":
        return Sizes(self.bits | other.bits)

    def __and__(self, other: "Sizes") -> "Sizes":
        return Sizes(self.bits & other.bits)

    def __sub__(self, other: "Sizes") -> "Sizes":
        return Sizes(self.bits & ~other.bits)

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __contains__(self, m: int) -> bool:
        return bool(self.bits >> m & 1)

    def __iter__(self) -> Iterator[int]:
        return (m for first, last in self.runs for m in range(first, last + 1))

    def __str__(self) -> str:
        return describe_runs(self.runs)


def smallest_odd(sizes: Iterable[int]) -> int:
    """Or the smallest, if all are even."""
    return min(sizes, key=lambda m: (m % 2 == 0, m))


def describe_runs(runs: Runs) -> str:
    """Like M=17-32,40, or 40 values of M from 17 to 96."""
    if len(runs) > 3:
        count = sum(last - first + 1 for first, last in runs)
        return f"{count:,} values of M from {runs[0][0]} to {runs[-1][1]}"
    return "M=" + ",".join(f"{a}-{b}" if a < b else str(a) for a, b in runs)
