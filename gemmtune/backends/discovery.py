"""Chooses a backend and opens it. Importing this imports torch, whose libraries then come first."""

import os
from collections.abc import Callable
from pathlib import Path

import torch

from gemmtune.backends.binding import Binding
from gemmtune.backends.cpu import CpuBackend, cpu_devices
from gemmtune.backends.cublaslt import Cublaslt
from gemmtune.backends.engine import GpuBackend
from gemmtune.backends.hipblaslt import Hipblaslt
from gemmtune.backends.masks import describe_masks
from gemmtune.backends.protocol import Backend, DeviceError
from gemmtune.errors import UnusableDeviceError
from gemmtune.gemm import Device

_BINDINGS: dict[str, Callable[[Path | None], Binding]] = {
    "hipblaslt": Hipblaslt,
    "cublaslt": Cublaslt,
}
_DRIVER_FILES = {
    "hipblaslt": ("/dev/kfd", "/sys/class/kfd/kfd"),
    "cublaslt": ("/dev/nvidiactl", "/proc/driver/nvidia/gpus"),
}
_HIP_MASKS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def find_devices(requested: str, library: Path | None) -> tuple[str, list[Device]]:
    """The backend's name and its visible devices. A GPU that is present is never passed over."""
    if requested == "cpu":
        return "cpu", cpu_devices()
    if requested == "auto" and library:
        requested = "cublaslt" if "cublas" in library.name.lower() else "hipblaslt"
    causes = []
    for name in _BINDINGS if requested == "auto" else [requested]:
        try:
            if devices := _BINDINGS[name](library).devices():
                return name, devices
            cause = "the runtime lists no device"
        except (UnusableDeviceError, DeviceError) as error:
            cause = str(error)
        if requested == name or _gpu_is_present(name):
            causes.append(f"{name} has no usable GPU: {cause}")
    if not causes:
        return "cpu", cpu_devices()
    if masks := describe_masks(os.environ):
        causes.append(f"the device masks are {masks}")
    raise UnusableDeviceError("; ".join(causes) + ". To tune on the CPU, give --backend cpu.")


def open_backend(name: str, device: Device, library: Path | None) -> Backend:
    """The process must already be masked to `device`."""
    if name == "cpu":
        return CpuBackend(device)
    binding = _BINDINGS[name](library)
    addresses = [visible.address for visible in binding.devices()]
    if addresses != [device.address]:
        raise UnusableDeviceError(
            f"a worker masked to {device} sees {', '.join(addresses) or 'no GPU'} instead"
        )
    return GpuBackend(binding, "cuda" if _torch_may_use_gpu(name, library) else "cpu")


def _gpu_is_present(name: str) -> bool:
    masked = name == "hipblaslt" and any(variable in os.environ for variable in _HIP_MASKS)
    return masked or any(Path(path).exists() for path in _DRIVER_FILES[name])


def _torch_may_use_gpu(name: str, library: Path | None) -> bool:
    # Another library may bring another runtime, and two must never run in one process.
    built_for_it = torch.version.hip if name == "hipblaslt" else torch.version.cuda
    return library is None and bool(built_for_it) and torch.cuda.is_available()
