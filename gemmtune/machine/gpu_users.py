"""Which other processes use a GPU, as the drivers tell it in /proc and /sys."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from gemmtune.gemm import Device
from gemmtune.machine.proc import process_status, read_text

# A process that has only listed the GPUs holds a little memory on each.
_IN_USE_BYTES = 32 << 20


def gpu_users(backend: str, device: Device, proc: Path, sys: Path) -> list[str]:
    find = {"hipblaslt": _amd_pids, "cublaslt": _nvidia_pids}.get(backend)
    pids = sorted(find(device, proc, sys), key=int) if find else []
    return [
        f"{pid} {read_text(proc / pid / 'comm')}".strip()
        for pid in pids
        if not _is_ours(int(pid), proc)
    ]


def _amd_pids(device: Device, proc: Path, sys: Path) -> set[str]:
    kfd, pids = sys / "class/kfd/kfd", set()
    for node in kfd.glob("topology/nodes/*"):
        numbers = defaultdict(int)
        for name, value in re.findall(r"(\w+) (\d+)", read_text(node / "properties")):
            numbers[name] = int(value)
        bus, rest = divmod(numbers["location_id"] & 0xFFFF, 256)
        if f"{numbers['domain']:04x}:{bus:02x}:{rest >> 3:02x}.{rest & 7}" != device.address:
            continue
        for usage in kfd.glob(f"proc/[0-9]*/vram_{read_text(node / 'gpu_id')}"):
            if (used := read_text(usage)).isdecimal() and int(used) >= _IN_USE_BYTES:
                pids.add(usage.parent.name)
    return pids


def _nvidia_pids(device: Device, proc: Path, sys: Path) -> set[str]:
    information = read_text(proc / "driver/nvidia/gpus" / device.address / "information")
    minor, pids = re.search(r"Device Minor:\s*(\d+)", information), set[str]()
    if minor is None:
        return pids
    for descriptors in proc.glob("[0-9]*/fd"):
        with suppress(OSError):
            opened = {str(each.readlink()) for each in descriptors.iterdir()}
            # Monitors open the GPU too, but only CUDA programs open its memory manager.
            if opened >= {f"/dev/nvidia{minor[1]}", "/dev/nvidia-uvm"}:
                pids.add(descriptors.parent.name)
    return pids


def _is_ours(pid: int, proc: Path) -> bool:
    status = process_status(pid, proc)
    return os.getpid() in (pid, status and status.parent)
