import random
from collections import Counter

import pytest

from gemmtune.journal.codes import Effort
from gemmtune.search.explore import Hints, explore, leaders
from gemmtune.search.lower_bounds import LowerBounds
from gemmtune.search.screen import Screen, contenders

RIGHT_US = {index: 20 + index / 200 for index in range(1, 501)}
TIMES_US = RIGHT_US | {0: 3.0}  # the fastest is wrong


class Meter:
    """A single launch is 2 us too long, or 4 us if it is `rough`, or the first of a `cold` one."""

    def __init__(self, times_us, rough=(), cold=()):
        self._times_us, self._rough, self._cold = times_us, set(rough), set(cold)
        self.single_launches, self.batches = Counter(), Counter()

    def time_single_launch(self, index):
        self.single_launches[index] += 1
        is_slow = index in self._rough or (index in self._cold and self.single_launches[index] == 1)
        return self._times_us[index] + 2 + 2 * is_slow

    def time(self, index, launches):
        self.batches[index] += 1
        return self._times_us[index]


@pytest.mark.parametrize("resumed", [False, True])
def test_those_that_a_wrong_kernel_made_seem_hopeless_are_timed_once_it_is_out(resumed):
    meter = Meter(TIMES_US, rough=range(1, 100))
    screen = Screen(meter, {})
    for index in sorted(TIMES_US):
        screen.screen_solution(index)
    assert meter.batches.keys() == {0}
    screen = Screen(meter, screen.times_us) if resumed else screen

    screen.admit_only(RIGHT_US.__contains__)

    assert meter.batches.keys() == TIMES_US.keys() and screen.best_us == RIGHT_US[1]
    assert contenders(screen.times_us, RIGHT_US.__contains__)[0] == 1


def test_lower_bounds_are_held_against_the_admitted_only():
    times_us = {index: 3.0 if index < 60 else 20.0 - index / 100 for index in range(500)}
    space, screen = {index: (index,) for index in times_us}, Screen(Meter(times_us), {})
    hints = Hints(tuple(range(60)), lower_bounds=(LowerBounds.of(times_us),))
    explore(screen, space, hints, Effort.FULL, random.Random(0))
    assert 499 not in screen.times_us

    screen.admit_only(lambda index: index >= 60)
    explore(screen, space, hints, Effort.FULL, random.Random(0))

    assert leaders(screen, space, ())[:3] == (499, 498, 497)


def test_a_near_miss_gets_a_second_launch_and_the_hopeless_none():
    meter = Meter({0: 4.0, 1: 3.9, 2: 9.0}, cold=[1, 2])
    screen = Screen(meter, {})
    assert [screen.screen_solution(index) for index in range(3)] == [4.0, 3.9, 11.0]
    assert (meter.single_launches[1], meter.single_launches[2]) == (2, 1)


def test_long_launches_are_screened_without_a_batch():
    times_us = {index: 300.0 - index for index in range(50)}
    meter = Meter(times_us)
    screen = Screen(meter, {})
    assert {index: screen.screen_solution(index) for index in times_us} == times_us
    assert meter.batches.keys() == {0}


def test_a_very_long_launch_gets_a_second_launch_only_as_a_new_best():
    meter = Meter({0: 1000.0, 1: 1020.0, 2: 990.0})
    screen = Screen(meter, {})
    assert [screen.screen_solution(index) for index in range(3)] == [1000.0, 1022.0, 992.0]
    assert (meter.single_launches[1], meter.single_launches[2]) == (1, 2)


def test_no_second_launch_goes_to_one_that_could_not_be_the_best_anyway():
    meter = Meter({0: 4.0, 1: 6.5})
    screen = Screen(meter, {})
    assert [screen.screen_solution(index) for index in range(2)] == [4.0, 6.5]
    assert (meter.single_launches[1], meter.batches[1]) == (1, 0)


@pytest.mark.parametrize("bracketed", [False, True])
def test_the_leaders_of_close_neighbours_get_their_batch_at_once(bracketed):
    meter = Meter(times_us := dict.fromkeys(range(20), 5.0))
    space, hints = {index: (index,) for index in times_us}, Hints(tuple(times_us), bracketed)
    explore(Screen(meter, {}), space, hints, Effort.FULL, random.Random(0))
    assert meter.batches.keys() == times_us.keys()
    assert meter.single_launches.keys() == ({0} if bracketed else times_us.keys())
