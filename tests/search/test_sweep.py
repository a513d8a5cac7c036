import math
from collections import Counter

import pytest

from gemmtune.search.sweep import Sweep

TILES = range(64, 257, 4)
SIZES = range(520, 4097, 40)


class Waves:
    """Each index is a tile's width, and time rises by a step with each wave of eight tiles."""

    def __init__(self):
        self.m, self.single_launches = 0, Counter()

    def true_us(self, index):
        return 9000.0 if index == 0 else math.ceil(self.m / index / 8) * (index + 20) / 2

    def time_single_launch(self, index):
        self.single_launches[index] += 1
        return self.true_us(index)

    def time(self, index, launches):
        return self.true_us(index)


def test_it_follows_the_tile_that_fits_and_launches_a_hopeless_one_once():
    meter, sweep, regrets = Waves(), Sweep([0, *TILES]), []
    for meter.m in SIZES:
        rough_times_us = sweep.rough_times_us(
            meter, [128], lambda index: index != 200, uses_pool=True
        )
        winner = sweep.winner(meter, rough_times_us)
        best_us = min(meter.true_us(index) for index in TILES if index != 200)
        regrets.append(meter.true_us(winner) / best_us)
        assert winner != 200
    assert max(regrets[3:]) == 1 and meter.single_launches[0] == 1
    assert meter.single_launches.total() < len(TILES) * len(SIZES) / 3


class SlowForAWhile(Waves):
    """Tile 64 is the fastest, but for sizes at which it takes ten times as long."""

    def true_us(self, index):
        share = 1 + index / 1000 if index != 64 else 10 if 600 < self.m < 1000 else 0.8
        return self.m * share


@pytest.mark.parametrize(("first_m", "former_winners"), [(520, []), (640, [64])])
def test_a_former_winner_comes_back_although_it_was_far_behind(first_m, former_winners):
    meter, sweep, winners = SlowForAWhile(), Sweep(TILES, former_winners), {}
    for meter.m in range(first_m, 1400, 40):
        rough_times_us = sweep.rough_times_us(meter, [128], lambda index: True, uses_pool=True)
        winners[meter.m] = sweep.winner(meter, rough_times_us)
    assert winners[800] != 64 and {winners[m] for m in winners if m >= 1200} == {64}
