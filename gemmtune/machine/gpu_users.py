"""Finds the other processes that use a GPU, as the drivers tell it in /proc and /sys."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from gemmtune.gemm import Device
from gemmtune.machine.proc import read_text

# A process that has only listed the GPUs holds a little memory on each.
_IN_USE_BYTES = 32 << 20


def gpu_users(backend: str, device: Device, proc: Path, sys: Path) -> list[str]:
    """Returns the pid and name of each process on the GPU, other than this one and its workers."""
    if backend == "hipblaslt":
        pids = _amd_pids(device, sys)
    elif backend == "cublaslt":
        pids = _nvidia_pids(device, proc)
    else:
        return []
    users = []
    for pid in sorted(pids):
        try:
            process = psutil.Process(pid)
            if os.getpid() not in (pid, process.ppid()):
                users.append(f"{pid} {process.name()}")
        except psutil.Error:
            users.append(str(pid))  # the driver also lists the processes of other containers
    return users


def _amd_pids(device: Device, sys: Path) -> set[int]:
    """Returns the processes that hold memory on the GPU, as AMD's driver lists them."""
    kfd = sys / "class/kfd/kfd"
    pids = set()
    for node in kfd.glob("topology/nodes/*"):
        if _pci_address_of(node) != device.address:
            continue
        for usage in kfd.glob(f"proc/[0-9]*/vram_{read_text(node / 'gpu_id')}"):
            if (used := read_text(usage)).isdecimal() and int(used) >= _IN_USE_BYTES:
                pids.add(int(usage.parent.name))
    return pids


def _pci_address_of(node: Path) -> str:
    """Returns the PCI address of a node in the topology of AMD's driver."""
    numbers = defaultdict(int)
    for name, value in re.findall(r"(\w+) (\d+)", read_text(node / "properties")):
        numbers[name] = int(value)
    bus, slot_and_function = divmod(numbers["location_id"] & 0xFFFF, 256)
    slot, function = divmod(slot_and_function, 8)
    return f"{numbers['domain']:04x}:{bus:02x}:{slot:02x}.{function}"


def _nvidia_pids(device: Device, proc: Path) -> set[int]:
    """Returns the processes that have the GPU's device file open, which psutil does not list."""
    information = read_text(proc / "driver/nvidia/gpus" / device.address / "information")
    minor = re.search(r"Device Minor:\s*(\d+)", information)
    if minor is None:
        return set()
    pids = set()
    for descriptors in proc.glob("[0-9]*/fd"):
        with suppress(OSError):
            opened = {str(each.readlink()) for each in descriptors.iterdir()}
            # Monitors open the GPU too, but only CUDA programs open its memory manager.
            if opened >= {f"/dev/nvidia{minor[1]}", "/dev/nvidia-uvm"}:
                pids.add(int(descriptors.parent.name))
    return pids
