"""Chooses a backend and opens it."""

import os
import platform
import re
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from gemmtune.backends.cublaslt.binding import Cublaslt
from gemmtune.backends.gpu.binding import Binding
from gemmtune.backends.hipblaslt.binding import Hipblaslt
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


class MaskIgnoredError(UnusableDeviceError):
    """A runtime reads the masks once, so one that started before they were set sees every GPU."""

    def __init__(self, message: str, visible: list[Device]) -> None:
        super().__init__(message)
        self.visible = visible


def find_devices(requested: str, library: Path | None) -> tuple[str, list[Device]]:
    """The backend's name and its visible devices. A GPU that is present is never passed over."""
    if requested == "cpu":
        return "cpu", _cores()
    if requested == "auto" and library:
        requested = "cublaslt" if "cublas" in library.name.lower() else "hipblaslt"
    _import_torch_if_it_has_gpu_libraries()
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
        return "cpu", _cores()
    if masks := describe_masks(os.environ):
        causes.append(f"the device masks are {masks}")
    raise UnusableDeviceError("; ".join(causes) + ". To tune on the CPU, give --backend cpu.")


def open_backend(name: str, device: Device, library: Path | None) -> Backend:
    """The process must already be masked to `device`."""
    from gemmtune.backends.cpu import CpuBackend
    from gemmtune.backends.gpu.engine import GpuBackend

    if name == "cpu":
        return CpuBackend(device)
    binding = _BINDINGS[name](library)
    visible = binding.devices()
    addresses = [each.address for each in visible]
    if addresses != [device.address]:
        text = f"a worker masked to {device} sees {', '.join(addresses) or 'no GPU'} instead"
        raise MaskIgnoredError(text, visible) if len(visible) > 1 else UnusableDeviceError(text)
    return GpuBackend(binding, "cuda" if _torch_may_use_gpu(name, library) else "cpu")


def _cores() -> list[Device]:
    found = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    model = found[1] if found else platform.machine()
    cores = sorted(os.sched_getaffinity(0))
    return [Device(number, f"cpu{core}", model, "cpu", 1) for number, core in enumerate(cores)]


def _import_torch_if_it_has_gpu_libraries() -> None:
    """They must come first. A build with none has no say, and importing it takes seconds."""
    spec = find_spec("torch")
    folder = Path(spec.origin).with_name("lib") if spec and spec.origin else Path()
    names = {path.name for path in folder.glob("libtorch_*.so")}
    if "libtorch_cpu.so" not in names or names & {"libtorch_hip.so", "libtorch_cuda.so"}:
        import_module("torch")


def _gpu_is_present(name: str) -> bool:
    masked = name == "hipblaslt" and any(variable in os.environ for variable in _HIP_MASKS)
    return masked or any(Path(path).exists() for path in _DRIVER_FILES[name])


def _torch_may_use_gpu(name: str, library: Path | None) -> bool:
    import torch

    # Another library may bring another runtime, and two must never run in one process.
    built_for_it = torch.version.hip if name == "hipblaslt" else torch.version.cuda
    return library is None and bool(built_for_it) and torch.cuda.is_available()
