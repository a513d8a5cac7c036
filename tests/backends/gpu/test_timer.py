import itertools
import time
from statistics import median
from unittest.mock import Mock

from gemmtune.backends.gpu.timer import Timer


def sample(timer):
    timer.start_batch(lambda: None, 10)
    return timer.finish()


def test_a_late_host_gets_a_longer_stream_blocker_and_one_more_try():
    stream = Mock(**{"elapsed_us.return_value": 100.0})
    stream.has_reached.side_effect = [False, True, True, False]
    timer = Timer(stream)

    assert [sample(timer) for _ in range(4)] == [10.0, 0.0, 10.0, 10.0]
    blocker_bytes = [call.args[2] for call in stream.copy.call_args_list]
    usual, late, again, after = blocker_bytes
    assert usual > late and again > 4 * late and late < after < 2 * late


def test_a_host_that_is_late_now_and_then_does_not_make_every_sample_wait():
    """One launch in 25 takes ten times as long. Outlasting those would cost all the others."""
    stream, count = Mock(**{"elapsed_us.return_value": 10.0}), itertools.count()
    stream.has_reached.side_effect = lambda _: (
        stream.copy.call_args.args[2] < (10 << 20 if next(count) % 25 == 0 else 1 << 20)
    )
    timer = Timer(stream)
    times_us = []
    for _ in range(1000):
        timer.start_single_launch(lambda: None)
        times_us.append(timer.finish())

    assert times_us.count(0.0) == 40
    assert median(call.args[2] for call in stream.copy.call_args_list) < 1.3 * (1 << 20)


def test_a_single_launch_that_waited_for_the_host_is_void_once_and_then_a_lower_bound():
    stream = Mock(**{"elapsed_us.return_value": 3000.0, "has_reached.return_value": True})
    timer, times_us = Timer(stream), []
    for _ in range(2):
        timer.start_single_launch(lambda: time.sleep(0.001))
        times_us.append(timer.finish())

    assert times_us[0] == 0.0 and 0.0 != times_us[1] <= 2000.0


def test_a_graphs_fixed_cost_comes_off_and_never_leaves_nothing():
    stream = Mock(**{"has_reached.return_value": False})
    fills_us = [11 + 2] * 7 + [11 + 10] * 7 + [8] * 7 + [40] * 7
    stream.elapsed_us.side_effect = [*fills_us, 111.0, 10.0]
    timer = Timer(stream)
    timer.calibrate()

    assert sample(timer) == 10.0 and 0 < sample(timer) < 1


def test_a_cold_single_launch_is_void_unless_it_is_long():
    stream = Mock(**{"has_reached.return_value": False})
    stream.elapsed_us.side_effect = [50.0, 20.0, 9000.0]
    timer, times_us = Timer(stream), []
    for is_cold in (True, False, True):
        timer.start_single_launch(lambda: None, is_cold)
        times_us.append(timer.finish())

    assert times_us == [0.0, 20.0, 9000.0]


def test_a_late_cold_launch_lengthens_no_blocker_and_leaves_a_late_host_its_second_try():
    stream = Mock(**{"elapsed_us.return_value": 1000.0})
    stream.has_reached.side_effect = [True, True, False]
    timer, times_us = Timer(stream), []
    for is_cold in (True, False, False):
        timer.start_single_launch(lambda: None, is_cold)
        times_us.append(timer.finish())

    cold, warm, again = (call.args[2] for call in stream.copy.call_args_list)
    assert times_us == [0.0, 0.0, 1000.0] and cold == warm and again >= 4 * warm
