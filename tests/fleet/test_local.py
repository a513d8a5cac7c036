from dataclasses import replace

import pytest

from gemmtune.errors import UnusableDeviceError
from gemmtune.fleet.local import from_each_card_in_turn, refuse_mixed_models
from gemmtune.gemm import Device


def test_a_partitioned_gpu_beside_a_whole_one_is_refused():
    whole = Device(0, "0000:05:00.0", "MI300X", "gfx942", 304)
    second = replace(whole, number=1, address="0000:15:00.0")
    refuse_mixed_models("hipblaslt", [whole, second])
    with pytest.raises(UnusableDeviceError, match=r"304 CUs.*38 CUs.*ROCR_VISIBLE_DEVICES"):
        refuse_mixed_models("hipblaslt", [whole, replace(second, cu_num=38)])


@pytest.mark.parametrize(
    ("count", "numbers"),
    [(1, [0]), (3, [0, 4, 8]), (5, [0, 4, 8, 1, 5]), (None, [0, 4, 8, 1, 5, 9, 2, 6, 3, 7])],
)
def test_partitions_are_taken_from_each_card_in_turn(count, numbers):
    devices = [Device(n, f"0000:{n // 4}5:00.{n % 4}", "MI300X", "gfx942", 76) for n in range(10)]
    assert [each.number for each in from_each_card_in_turn(devices, count)] == numbers


def test_spreading_never_reaches_a_card_of_another_kind():
    halves = [Device(n, f"0000:05:00.{n}", "MI300X", "gfx942", 152) for n in range(2)]
    whole = Device(2, "0000:15:00.0", "MI300X", "gfx942", 304)
    assert from_each_card_in_turn([*halves, whole], 2) == halves
