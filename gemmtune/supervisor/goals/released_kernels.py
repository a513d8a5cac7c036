"""Where a layer's ranges may gain from a kernel that has been released."""

from collections import defaultdict

from gemmtune.gemm import kernel_id
from gemmtune.journal.state import State
from gemmtune.layers import MAX_COVERED_TOKENS, Layer
from gemmtune.sizes import Sizes


def sizes_to_try_again(state: State, layer: Layer) -> dict[str, Sizes]:
    """Returns, by kernel, the sizes chosen without it that it once served or are near its rows."""
    chosen_without = {
        kernel: sizes
        for kernel, sizes in state.chosen_without.get(layer, {}).items()
        if state.is_back(layer.at(sizes.last), kernel)
    }
    if not chosen_without:
        return {}
    promising: dict[str, Sizes] = defaultdict(Sizes)
    for choice in state.table.all_ranges(layer):
        promising[choice.solution.kernel] |= choice.sizes
    row_sizes = list(state.table.row_sizes(layer))
    edges = [0, *row_sizes, MAX_COVERED_TOKENS + 1]
    for before, tokens, after in zip(edges, row_sizes, edges[2:], strict=False):
        winner = state.results[layer.at(tokens)].solution
        promising[winner.kernel] |= Sizes.between(before + 1, after - 1)
    return {
        kernel: sizes & chosen_without[kernel_id(kernel)]
        for kernel, sizes in promising.items()
        if kernel_id(kernel) in chosen_without
    }
