"""A look-up rule says which entry of a file serves a token count."""

from collections.abc import Collection, Sequence
from typing import Protocol

from gemmtune.gemm import Shape
from gemmtune.layers import Layer
from gemmtune.sizes import ServedSizes

_NO_OTHER_SIZES = ServedSizes()


class Lookup(Protocol):
    """A consumer may match the token count exactly, pad it, or take the nearest that it has.

    The rule is asked only about layers and shapes that the consumer's key holds.
    """

    def serving_entry(self, layer: Layer, tokens: int, entries: Collection[int]) -> int | None:
        """Returns which of a layer's entries, given by their token counts, serves this call."""

    def served_sizes(self, shape: Shape) -> ServedSizes:
        """Returns the other token counts at which the solution of the shape's entry must work."""

    def step_ends(self, last: int) -> Sequence[int]:
        """Returns the last size of each run that can share one entry, as far as `last`."""

    def open_ended_sizes(self, layer: Layer) -> Sequence[int]:
        """Returns the token counts whose entry also serves all larger ones that have none."""


class ExactLookup:
    """This rule finds an entry only for the very token count that it was written for."""

    def serving_entry(self, layer: Layer, tokens: int, entries: Collection[int]) -> int | None:
        return tokens if tokens in entries else None

    def served_sizes(self, shape: Shape) -> ServedSizes:
        return _NO_OTHER_SIZES

    def step_ends(self, last: int) -> Sequence[int]:
        return ()

    def open_ended_sizes(self, layer: Layer) -> Sequence[int]:
        return ()


EXACT: Lookup = ExactLookup()
