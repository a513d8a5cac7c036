"""This module tells the registry how hipBLASLt is loaded, and how its GPUs are found and masked."""

import os
from collections.abc import Mapping
from pathlib import Path

from gemmtune.backends.gpu.mask_entry import mask_entry
from gemmtune.backends.hipblaslt.binding import Hipblaslt
from gemmtune.backends.registry_entries import GpuLibrary
from gemmtune.gemm import Device

_DRIVER_FILES = ("/dev/kfd", "/sys/class/kfd/kfd")
_AMD_MASKS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def _gpu_is_present() -> bool:
    """Says whether AMD's driver is loaded, or the user has set a mask that only AMD's GPUs heed."""
    if any(variable in os.environ for variable in _AMD_MASKS):
        return True
    return any(Path(path).exists() for path in _DRIVER_FILES)


def _single_device_mask(device: Device, environ: Mapping[str, str]) -> dict[str, str]:
    # HIP indexes into what ROCr leaves, and reads CUDA's variable only without its own.
    hip_mask = environ.get("HIP_VISIBLE_DEVICES", environ.get("CUDA_VISIBLE_DEVICES"))
    entry = mask_entry(hip_mask, device.number)
    if entry.isdigit():
        entry = mask_entry(environ.get("ROCR_VISIBLE_DEVICES"), int(entry))
    return {"ROCR_VISIBLE_DEVICES": entry}


ENTRY = GpuLibrary(
    name="hipblaslt",
    load_binding=Hipblaslt,
    gpu_is_present=_gpu_is_present,
    mask_variables=(*_AMD_MASKS, "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
    single_device_mask=_single_device_mask,
    torch_version_attribute="hip",
)
