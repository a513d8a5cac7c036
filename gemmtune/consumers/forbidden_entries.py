"""Finds the entries that a consumer would run at a call where their solution is forbidden.

The table answers for a choice's own layer and sizes. An entry reaches further: to the layers that
share its key, and to the sizes that the consumer's look-up sends to it.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gemmtune.consumers.lookup import Lookup
from gemmtune.gemm import Solution, kernel_id
from gemmtune.layers import Layer
from gemmtune.verdicts import Verdict, Verdicts

_BEYOND_ALL_ENTRIES = 1 << 40  # tokens


class ForbiddenCall(NamedTuple):
    """This is a call that an entry would serve, although a verdict forbids its solution there."""

    layer: Layer
    tokens: int
    verdict: Verdict

    def __str__(self) -> str:
        call, reason = self.layer.at(self.tokens), self.verdict.reason
        return f"its entry would serve {call}, where its solution is forbidden: {reason}"


def verdicts_about(verdicts: Verdicts, solution: Solution) -> list[Verdict]:
    """Returns the verdicts that forbid the solution somewhere."""
    return verdicts.about(kernel_id(solution.kernel), solution.index) if verdicts else []


def forbidden_call(
    lookup: Lookup,
    layers: Collection[Layer],
    entry: int,
    entries: Collection[int],
    verdicts: Sequence[Verdict],
) -> ForbiddenCall | None:
    """Returns a call of these layers that goes to `entry`, and at which one of the verdicts holds.

    Entries are given by their token counts, and `entries` includes this one.
    """
    for verdict in verdicts:
        for layer in layers:
            if (bounds := verdict.token_counts_in(layer)) is None:
                continue
            first, last = bounds
            # A verdict holds at one size, or from one size upwards. An entry that serves any
            # of those serves its own size, the first of them, or all that are large enough.
            for tokens in (entry, first, max(first, _BEYOND_ALL_ENTRIES)):
                is_forbidden = first <= tokens <= last
                if is_forbidden and lookup.serving_entry(layer, tokens, entries) == entry:
                    return ForbiddenCall(layer, tokens, verdict)
    return None


def forbidden_entries(
    lookup: Lookup, layers: Collection[Layer], verdicts_by_entry: Mapping[int, Sequence[Verdict]]
) -> dict[int, ForbiddenCall]:
    """Returns the entries that must go from those which these layers share, each with its cause.

    The sizes of an entry that goes fall to other entries, which may then have to go too.
    """
    forbidden: dict[int, ForbiddenCall] = {}
    remaining = dict(verdicts_by_entry)
    while True:
        found = {
            entry: call
            for entry, verdicts in remaining.items()
            if (call := forbidden_call(lookup, layers, entry, remaining, verdicts))
        }
        if not found:
            return forbidden
        forbidden |= found
        remaining = {entry: each for entry, each in remaining.items() if entry not in found}
