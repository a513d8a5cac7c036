"""These tests show that the search does the same, whatever a backend calls its solutions."""

from dataclasses import replace

import pytest

from bench.replay import RECORDED, ReplayMeter, in_order, our_search
from gemmtune.search.lower_bounds import LowerBounds, greatest_bounds_us
from gemmtune.search.sweep import Sweep


def text_id(index):
    """Spells the index backwards, so that the ids also sort in another order."""
    return "BLOCK=" + str(index)[::-1]


def with_text_ids(table):
    return replace(
        table,
        space={text_id(index): tuple(map(text_id, each)) for index, each in table.space.items()},
        suggested=[text_id(index) for index in table.suggested],
        times_us={text_id(index): time_us for index, time_us in table.times_us.items()},
        excess_us={text_id(index): time_us for index, time_us in table.excess_us.items()},
    )


def test_text_ids_give_the_same_winners_with_the_same_launches():
    search_indices, search_texts = our_search(), our_search()
    tables = in_order(sorted(RECORDED.glob("router_*.npz")))
    assert len(tables) > 2  # so that the later ones get hints
    for table in tables:
        text_table = with_text_ids(table)
        meter = ReplayMeter(table.times_us, 0, table.excess_us)
        text_meter = ReplayMeter(text_table.times_us, 0, text_table.excess_us)

        winner = search_indices(meter, table, table.space)

        assert search_texts(text_meter, text_table, text_table.space) == text_id(winner)
        assert text_meter.launches == meter.launches


def test_lower_bounds_give_each_id_back_as_it_was():
    times_us = {0: 1.0, "0": 2.0, "": 3.0, 2**61 - 1: 4.0, "BLOCK_M=64,warps=4": 5.0}
    assert greatest_bounds_us((LowerBounds.of(times_us),)) == times_us


@pytest.mark.parametrize("fastest", [0, ""])
def test_a_sweep_finds_a_winner_whose_id_is_zero_or_empty(fastest):
    meter = ReplayMeter({"default": 50.0, 7: 40.0, fastest: 20.0}, seed=0)
    sweep = Sweep([7, fastest])
    rough_times_us = sweep.rough_times_us(meter, ["default"], lambda _: True, uses_pool=True)
    assert sweep.winner(meter, rough_times_us) == fastest
