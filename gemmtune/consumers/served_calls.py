"""Works out which calls an entry will really serve, so that a worker need know no consumer."""

from collections import defaultdict
from collections.abc import Iterable

from gemmtune.consumers.aiter import padding
from gemmtune.consumers.aiter.rows import has_key
from gemmtune.consumers.override.writer import entry_key
from gemmtune.gemm import Shape
from gemmtune.layers import MAX_COVERED_TOKENS, Layer
from gemmtune.sizes import ServedSizes, Sizes, Steps


def served_sizes(shape: Shape) -> ServedSizes:
    """Returns the other token counts for which a consumer's look-up can find the shape's entry."""
    return ServedSizes(padding.routed_runs(shape), tuple(padding.routed_samples(shape)))


def captured_sizes(shape: Shape) -> Sizes:
    """Returns those served sizes that should be covered, so that the entry slows none of them."""
    return padding.captured_sizes(shape) if shape.m <= MAX_COVERED_TOKENS else Sizes()


def sizes_served_beyond(layer: Layer) -> dict[int, ServedSizes]:
    """Returns the token counts whose entry also serves larger ones, with all that each serves."""
    if not padding.serves_all_larger(layer.one_token, padding.CAPPED_M):
        return {}
    return {padding.CAPPED_M: served_sizes(layer.at(padding.CAPPED_M))}


def padding_steps(last: int) -> Steps:
    """Returns the steps that consumers pad to, for the token counts up to `last`."""
    ends = [padding.padded_size(1)]
    while ends[-1] < last:
        ends.append(padding.padded_size(ends[-1] + 1))
    return Steps(tuple(ends))


def shapes_sharing_keys(shapes: Iterable[Shape]) -> list[list[Shape]]:
    """Returns the groups of shapes that some consumer cannot tell apart."""
    by_key = defaultdict(list)
    for shape in shapes:
        by_key[entry_key(shape)].append(shape)
    return [group for group in by_key.values() if len(group) > 1]


def is_in_aiters_key(shape: Shape) -> bool:
    """Says whether aiter can run the shape, so that its own choice can be timed against ours."""
    return has_key(shape)
