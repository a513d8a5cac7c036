from dataclasses import replace

import pytest

from gemmtune.errors import UnusableDeviceError
from gemmtune.fleet.local import refuse_mixed_models
from gemmtune.gemm import Device


def test_a_partitioned_gpu_beside_a_whole_one_is_refused():
    whole = Device(0, "0000:05:00.0", "MI300X", "gfx942", 304)
    second = replace(whole, number=1, address="0000:15:00.0")
    refuse_mixed_models("hipblaslt", [whole, second])
    with pytest.raises(UnusableDeviceError, match=r"304 CUs.*38 CUs.*ROCR_VISIBLE_DEVICES"):
        refuse_mixed_models("hipblaslt", [whole, replace(second, cu_num=38)])
