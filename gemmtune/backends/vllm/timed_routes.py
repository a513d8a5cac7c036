"""This module chooses the routes on which routed experts are timed."""

from itertools import cycle, islice

import torch

from gemmtune.backends.triton_operands import TokenSpread, draw_routes
from gemmtune.gemm import RoutedExperts

# Among few experts, the luck of one draw can move a setting's lead by 5 %. So routes are drawn
# several times, until together they fill so many tiles of so many rows.
_TILES, _TILE_ROWS, _MOST_DRAWS = 128, 64, 8
_SPREADS = (TokenSpread.EVEN, TokenSpread.SKEWED)


def count_timed_routes(experts: RoutedExperts, tokens: int) -> int:
    """Returns how many routes `timed_routes` gives, without drawing them."""
    own_slots = -(-tokens * experts.chosen * experts.count // experts.total)
    tiles = max(min(experts.count, own_slots), own_slots // _TILE_ROWS)
    return min(_MOST_DRAWS, -(-_TILES // tiles)) * len(_SPREADS)


def timed_routes(experts: RoutedExperts, tokens: int, device: str) -> list[torch.Tensor]:
    """Returns the routes whose mean time counts, even and skewed ones in turn.

    Each token count has draws of its own, so that one lucky draw cannot win a whole range.
    """
    spreads = islice(cycle(_SPREADS), count_timed_routes(experts, tokens))
    first_seed = tokens * _MOST_DRAWS * len(_SPREADS)
    drawn = [
        draw_routes(experts, tokens, spread, seed)
        for seed, spread in enumerate(spreads, first_seed)
    ]
    routes = [each.to(device) for each in _renumbered(drawn, experts)]
    if device != "cpu":
        torch.cuda.synchronize()  # they are used on another stream
    return routes


def _renumbered(drawn: list[torch.Tensor], experts: RoutedExperts) -> list[torch.Tensor]:
    """Renumbers this GPU's experts, so that each call reads those that have been idle longest.

    The work stays the same, but the weights of a few busy experts do not stay in the cache.
    """
    renumbered, next_expert = [], 0
    for routes in drawn:
        busy = routes[routes < experts.count].unique()
        numbers = torch.arange(experts.total, dtype=routes.dtype)
        numbers[busy] = (next_expert + torch.arange(len(busy), dtype=routes.dtype)) % experts.count
        renumbered.append(numbers[routes])
        next_expert += len(busy)
    return renumbered
