"""These tests show which solutions one shape's times let its neighbours skip."""

import itertools
import math
import random

import pytest

from bench.replay import ReplayMeter
from gemmtune.journal.codes import Effort
from gemmtune.search.explore import Hints, explore, lower_bounds_of
from gemmtune.search.lower_bounds import LowerBounds, greatest_bounds_us
from gemmtune.search.neighbours import Neighbours
from gemmtune.search.screen import Screen
from tests.support import shape

TIMES_US = {index: 100.0 + index for index in range(1000)}
SPACE = {index: (index,) for index in TIMES_US}
CANDIDATES = tuple(range(20))


def explored(hints, times_us=TIMES_US):
    screen = Screen(ReplayMeter(times_us, seed=0), {})
    explore(screen, SPACE, hints, Effort.FULL, random.Random(0))
    return screen


@pytest.mark.parametrize(("m", "bound_us"), [(1000, 120), (101, 120), (99, 60), (50, 60), (49, 40)])
def test_a_time_holds_at_more_tokens_and_is_shared_out_among_fewer(m, bound_us):
    neighbours = Neighbours()
    neighbours.add_lower_bounds(shape(100), LowerBounds.of({7: 120.0}))
    assert greatest_bounds_us(neighbours.hints(shape(m)).lower_bounds) == {
        7: pytest.approx(bound_us)
    }
    assert not neighbours.hints(shape(m, n=128)).lower_bounds


def test_only_the_nearest_lower_bounds_on_either_side_are_sent():
    neighbours = Neighbours()
    for m in (1, 10, 40, 400):
        neighbours.add_lower_bounds(shape(m), LowerBounds.of({m: 8.0}))
    assert greatest_bounds_us(neighbours.hints(shape(20)).lower_bounds) == {10: 8.0, 40: 4.0}


def test_the_oldest_lower_bounds_are_dropped_before_they_fill_the_memory():
    neighbours, large = Neighbours(), LowerBounds.of(dict.fromkeys(range(100_000), 1.0))
    for n in range(1, 101):
        neighbours.add_lower_bounds(shape(1, n), large)
    kept = [n for n in range(1, 101) if neighbours.hints(shape(2, n)).lower_bounds]
    assert kept == list(range(kept[0], 101)) and len(kept) * large.size_bytes <= 32 << 20


def test_the_hopeless_are_passed_over_and_keep_their_lower_bounds_for_the_next_shape():
    hints = Hints(CANDIDATES, lower_bounds=(LowerBounds.of(TIMES_US),))
    screen = explored(hints)
    assert set(range(80)) < screen.times_us.keys() < set(range(110))
    assert greatest_bounds_us((lower_bounds_of(screen, hints),))[999] == TIMES_US[999]


@pytest.mark.parametrize("bracketed", [False, True])
def test_a_solution_that_no_neighbour_has_seen_is_screened(bracketed):
    known = LowerBounds.of({index: TIMES_US[index] for index in range(500)})
    screen = explored(Hints(CANDIDATES, bracketed, (known, known)))
    assert set(range(500, 1000)) < screen.times_us.keys()


def test_a_tile_that_was_slow_for_its_overhang_is_still_found():
    smaller = LowerBounds.of(TIMES_US | {900: 150.0})
    screen = explored(Hints(CANDIDATES, lower_bounds=(smaller,)), TIMES_US | {900: 90.0})
    assert min(screen.times_us, key=screen.times_us.get) == 900


def test_kernels_that_are_fast_because_they_are_wrong_hide_nothing():
    times_us = TIMES_US | dict.fromkeys(range(10), 3.0)
    screen = explored(Hints(CANDIDATES, lower_bounds=(LowerBounds.of(times_us),)), times_us)
    assert set(range(80)) < screen.times_us.keys()


def test_once_the_output_fills_the_gpu_a_lower_bound_grows_with_the_tokens():
    """It never grows faster than the time of a kernel of 256 x 256 tiles on 304 compute units."""

    def waves(m):
        return math.ceil(math.ceil(m / 256) * 32 / 304)

    lower_bounds = {}
    for m, larger_m in itertools.combinations((256, 2048, 2560, 4864, 5120, 8192, 16384), 2):
        neighbours = Neighbours()
        neighbours.add_lower_bounds(shape(m, n=8192), LowerBounds.of({7: waves(m)}))
        lower_bounds[m, larger_m] = greatest_bounds_us(
            neighbours.hints(shape(larger_m, n=8192)).lower_bounds
        )[7]
        assert waves(m) <= lower_bounds[m, larger_m] <= max(waves(m), 1.05 * waves(larger_m))
    assert lower_bounds[8192, 16384] > 1.5 * waves(8192)
