"""These tests cover failures that users reported of other tuners, where no other test does."""

from unittest.mock import Mock

from gemmtune.backends.gpu.native import fingerprint
from gemmtune.search.screen import Screen


def test_screening_launches_a_slow_solution_once():
    times_us = {0: 200_000.0, 1: 300_000.0, 2: 900_000.0}
    meter = Mock(
        time_single_launch=Mock(side_effect=times_us.get), time=Mock(return_value=times_us[0])
    )
    screen = Screen(meter, {})

    assert {index: screen.screen_solution(index) for index in times_us} == times_us

    assert [call.args for call in meter.time.call_args_list] == [(0, 1)]
    assert [call.args for call in meter.time_single_launch.call_args_list] == [(1,), (2,)]


def test_build_with_the_same_version_and_other_kernel_tables_is_another_build(tmp_path):
    files = [tmp_path / "libhipblaslt.so", tmp_path / "TensileLibrary.dat"]
    for path in files:
        path.write_bytes(b"one build")
    before = fingerprint(files)

    files[1].write_bytes(b"its heir!")

    assert fingerprint(files) != before
