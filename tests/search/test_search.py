"""These tests run the search on timing tables that were recorded on a real GPU."""

import random
from collections import Counter, defaultdict
from itertools import product
from statistics import geometric_mean

import pytest

from bench import recorded
from bench.replay import RECORDED, ReplayMeter, in_order, methods
from bench.workloads import subset
from gemmtune.journal.codes import Effort
from gemmtune.search.explore import Hints, explore
from gemmtune.search.neighbours import Neighbours, fully_searched_shapes
from gemmtune.search.race import confirm
from gemmtune.search.screen import Screen
from tests.support import shape


@pytest.fixture(scope="module", params=sorted(RECORDED.glob("*.npz")), ids=lambda path: path.stem)
def table(request):
    return recorded.load(request.param)


def test_it_comes_close_to_the_best_with_fewer_launches_than_solutions(table):
    meter = ReplayMeter(table.times_us, 0, table.excess_us)
    pick = methods()["gemmtune"](meter, table, table.space)
    assert table.times_us[pick] <= 1.02 * min(table.times_us.values())
    # The race costs the same in a small space.
    assert meter.launches < max(len(table.space) / 4, 7000)


def test_on_spaces_like_hipblaslts_it_is_as_good_as_gradlib_with_a_third_of_the_launches():
    tables = in_order(sorted(RECORDED.glob("*.npz")))
    picked_us, launches = defaultdict(list), Counter()
    for name, seed in product(("gemmtune", "gradlib"), range(8)):
        method = methods()[name]
        for table in tables:
            meter = ReplayMeter(table.times_us, seed, table.excess_us)
            pick = method(meter, table, subset(table.space, table.suggested, seed))
            picked_us[name].append(table.times_us[pick])
            launches[name] += meter.launches
    assert geometric_mean(picked_us["gemmtune"]) < 1.002 * geometric_mean(picked_us["gradlib"])
    assert launches["gemmtune"] < launches["gradlib"] / 3


@pytest.mark.parametrize("bracketed", [False, True])
def test_a_space_like_hipblaslts_is_seen_whole_unless_neighbours_vouch(table, bracketed):
    space = subset(table.space, table.suggested, seed=0)
    runnable = [index for index in space if index in table.times_us]
    screen, candidates = Screen(ReplayMeter(table.times_us, seed=0), {}), tuple(runnable[:20])
    explore(screen, space, Hints(candidates, bracketed), Effort.FULL, random.Random(0))
    assert set(candidates) < screen.times_us.keys()
    assert (len(screen.times_us) == len(runnable)) is not bracketed


@pytest.mark.parametrize(("winner_us", "wins"), [(100.0, False), (99.7, False), (97.0, True)])
def test_a_tie_goes_to_the_default(winner_us, wins):
    meter = ReplayMeter({0: 100.0, 1: winner_us}, seed=0)
    assert confirm(meter, 1, 0, typical_us=100).beats_default is wins


def test_once_the_chosen_shapes_are_searched_in_full_every_other_size_is_bracketed():
    shapes = [shape(m) for m in (*range(1, 33), *range(64, 2049, 32), 16384)]
    neighbours, chosen = Neighbours(), fully_searched_shapes(shapes)
    assert not neighbours.hints(shapes[5]).bracketed
    for each in chosen:
        neighbours.add(each, [each.m], is_thorough=True)
    assert len(chosen) < 12 and chosen[-1].m == 16384
    for other in set(shapes).difference(chosen):
        hints = neighbours.hints(other)
        assert hints.bracketed and min(hints.candidates) < other.m < max(hints.candidates)
    assert neighbours.hints(shape(40, n=128)) == Hints()
