"""Where a layer's ranges may gain from a kernel that has left the quarantine."""

from collections import defaultdict

from gemmtune.gemm import Shape, kernel_id
from gemmtune.journal.coverage import MAX_COVERED_M, covered_layer
from gemmtune.journal.state import State
from gemmtune.sizes import Sizes


def sizes_to_try_again(state: State, layer: Shape) -> dict[str, Sizes]:
    """By kernel: sizes that were chosen without it, where it once served or wins a next row."""
    lacking = state.coverage.chosen_without.get(layer, {})
    if state.released.isdisjoint(lacking):
        return {}
    promising: dict[str, Sizes] = defaultdict(Sizes)
    for record, sizes in state.coverage.by_layer[layer]:
        promising[record.solution.kernel] |= sizes
    winners = {
        row.shape.m: row.solution.kernel
        for row in state.rows()
        if (row.shape.n, row.shape.k) == (layer.n, layer.k) and covered_layer(row.shape) == layer
    }
    edges = [0, *sorted(winners), MAX_COVERED_M + 1]
    for before, m, after in zip(edges, edges[1:], edges[2:], strict=False):
        promising[winners[m]] |= Sizes.between(before + 1, min(after - 1, MAX_COVERED_M))
    return {
        kernel: sizes & lacking[its_id]
        for kernel, sizes in promising.items()
        if (its_id := kernel_id(kernel)) in state.released and its_id in lacking
    }
