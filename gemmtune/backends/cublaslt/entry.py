"""This module tells the registry how cuBLASLt is loaded, and how its GPUs are found and masked."""

from collections.abc import Mapping
from pathlib import Path

from gemmtune.backends.cublaslt.binding import Cublaslt
from gemmtune.backends.gpu.mask_entry import mask_entry
from gemmtune.backends.registry_entries import GpuLibrary
from gemmtune.gemm import Device

_DRIVER_FILES = ("/dev/nvidiactl", "/proc/driver/nvidia/gpus")
_MASK = "CUDA_VISIBLE_DEVICES"


def _gpu_is_present() -> bool:
    return any(Path(path).exists() for path in _DRIVER_FILES)


def _single_device_mask(device: Device, environ: Mapping[str, str]) -> dict[str, str]:
    return {_MASK: mask_entry(environ.get(_MASK), device.number)}


ENTRY = GpuLibrary(
    name="cublaslt",
    load_binding=Cublaslt,
    gpu_is_present=_gpu_is_present,
    mask_variables=(_MASK,),
    single_device_mask=_single_device_mask,
    torch_version_attribute="cuda",
    file_name_part="cublas",
)
