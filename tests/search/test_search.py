"""The search, on timing tables that were recorded on a real GPU."""

import random

import pytest

from bench import recorded
from bench.replay import METHODS, RECORDED, ReplayMeter
from bench.workloads import subset
from gemmtune.outcomes import Effort
from gemmtune.search.explore import Hints, explore
from gemmtune.search.neighbours import Neighbours, anchors
from gemmtune.search.race import confirm
from gemmtune.search.screen import Screen
from tests.support import shape


@pytest.fixture(scope="module", params=sorted(RECORDED.glob("*.npz")), ids=lambda path: path.stem)
def table(request):
    return recorded.load(request.param)


def test_it_comes_close_to_the_best_with_fewer_launches_than_solutions(table):
    meter = ReplayMeter(table.times_us, seed=0)
    pick = METHODS["gemmtune"](meter, table.suggested, table.space)
    assert table.times_us[pick] <= 1.02 * min(table.times_us.values())
    assert meter.launches < len(table.space) / 4


@pytest.mark.parametrize("bracketed", [False, True])
def test_a_space_like_hipblaslts_is_seen_whole_unless_neighbours_vouch(table, bracketed):
    space = subset(table.space, table.suggested, seed=0)
    runnable = [index for index in space if index in table.times_us]
    screen, leads = Screen(ReplayMeter(table.times_us, seed=0), {}), tuple(runnable[:20])
    explore(screen, space, Hints(leads, bracketed), Effort.FULL, random.Random(0))
    assert set(leads) < screen.times_us.keys()
    assert (len(screen.times_us) == len(runnable)) is not bracketed


@pytest.mark.parametrize(("winner_us", "wins"), [(100.0, False), (99.7, False), (97.0, True)])
def test_a_tie_goes_to_the_default(winner_us, wins):
    meter = ReplayMeter({0: 100.0, 1: winner_us}, seed=0)
    assert confirm(meter, 1, 0, typical_us=100).beats_default is wins


def test_once_the_anchors_are_searched_every_other_size_is_bracketed():
    shapes = [shape(m) for m in (*range(1, 33), *range(64, 2049, 32), 16384)]
    neighbours, chosen = Neighbours(), anchors(shapes)
    assert not neighbours.hints(shapes[5]).bracketed
    for anchor in chosen:
        neighbours.add(anchor, [anchor.m], is_thorough=True)
    assert len(chosen) < 12 and chosen[-1].m == 16384
    for other in set(shapes).difference(chosen):
        hints = neighbours.hints(other)
        assert hints.bracketed and min(hints.leads) < other.m < max(hints.leads)
    assert neighbours.hints(shape(40, n=128)) == Hints()
