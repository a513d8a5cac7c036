import pytest

from gemmtune.backends.masks import single_device_mask
from gemmtune.gemm import Device

SECOND = Device(1, "address", "model", "gfx942", 304)


@pytest.mark.parametrize(
    ("backend", "masks", "expected"),
    [
        ("hipblaslt", {}, {"ROCR": "1"}),
        ("hipblaslt", {"ROCR": "4,6"}, {"ROCR": "6"}),
        ("hipblaslt", {"HIP": "3,2"}, {"ROCR": "2"}),
        ("hipblaslt", {"HIP": "3,3,5"}, {"ROCR": "5"}),
        ("hipblaslt", {"ROCR": "5,1,3", "HIP": "2,0"}, {"ROCR": "5"}),
        ("hipblaslt", {"ROCR": "5,1,3", "CUDA": "0,2"}, {"ROCR": "3"}),
        ("hipblaslt", {"HIP": "0,4", "CUDA": "0,7"}, {"ROCR": "4"}),
        ("hipblaslt", {"ROCR": "GPU-aa,GPU-bb"}, {"ROCR": "GPU-bb"}),
        ("hipblaslt", {"ROCR": "0,1", "HIP": "0,GPU-bb"}, {"ROCR": "GPU-bb"}),
        ("cublaslt", {"CUDA": "7,MIG-cc", "HIP": "1,0"}, {"CUDA": "MIG-cc"}),
        ("cpu", {"CUDA": "0"}, {}),
    ],
)
def test_second_visible_device_is_found_within_the_users_masks(backend, masks, expected):
    def spelled_out(short):
        return {f"{name}_VISIBLE_DEVICES": value for name, value in short.items()}

    assert single_device_mask(backend, SECOND, spelled_out(masks)) == spelled_out(expected)
