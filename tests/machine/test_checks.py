"""The cheap checks, on copies of the drivers' files."""

import os
import subprocess

import psutil
import pytest

from gemmtune.gemm import Device
from gemmtune.machine.checks import distorting_variables, machine_findings
from gemmtune.machine.proc import free_memory_bytes

GPU = Device(0, "0001:c3:00.0", "model", "gfx942", 304)
KFD = "sys/class/kfd/kfd"
HIDDEN_PID = 2**22 + 9  # above Linux's largest, so no process here has it
SOUND = {
    "proc/sys/kernel/numa_balancing": "0\n",
    f"sys/bus/pci/devices/{GPU.address}/current_compute_partition": "SPX\n",
    f"{KFD}/topology/nodes/0/properties": "location_id 0\ndomain 0\n",
    f"{KFD}/topology/nodes/2/properties": f"simd_count 1216\nlocation_id {0xC300}\ndomain 1\n",
    f"{KFD}/topology/nodes/2/gpu_id": "4711\n",
    f"{KFD}/proc/70/vram_4711": "4096\n",  # has only listed the GPUs
    f"{KFD}/proc/70/vram_815": f"{2**33}\n",  # on another GPU
    f"{KFD}/proc/{os.getpid()}/vram_4711": f"{2**33}\n",
    f"proc/driver/nvidia/gpus/{GPU.address}/information": "Model: H100\nDevice Minor: \t 3\n",
}


def machine_notices(*arguments):
    return list(map(str, machine_findings(*arguments)))


@pytest.fixture
def notices(tmp_path):
    def notices(backend="hipblaslt", files=None, **environ):
        for name, text in (SOUND | (files or {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return machine_notices(backend, [GPU], environ, tmp_path / "proc", tmp_path / "sys")

    return notices


def test_sound_machine_and_one_without_the_files_get_no_notice(notices, tmp_path):
    assert notices(GPU_ARCHS="gfx950;gfx942", CU_NUM="304", AMD_LOG_LEVEL="0") == []
    assert machine_notices("hipblaslt", [GPU], {}, tmp_path / "none", tmp_path / "none") == []


@pytest.mark.parametrize(
    ("amiss", "words"),
    [
        ({"files": {"proc/sys/kernel/numa_balancing": "1\n"}}, "kernel.numa_balancing=0"),
        ({"files": {f"sys/bus/pci/devices/{GPU.address}/current_compute_partition": "CPX"}}, "CPX"),
        ({"files": {f"{KFD}/proc/{HIDDEN_PID}/vram_4711": str(2**30)}}, f"process {HIDDEN_PID}."),
        ({"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}, "HSA_OVERRIDE_GFX_VERSION=11.0.0"),
        ({"CU_NUM": "80"}, "rows that say 80"),
        ({"TENSILE_SOLUTION_SELECTION_METHOD": "2"}, "METHOD=2 changes the library's default"),
        ({"TENSILE_STREAMK_DYNAMIC_GRID": "0"}, "GRID=0 changes how kernels are launched"),
        ({"TENSILE_PERSISTENT_MAX_CUS": "240"}, "TENSILE_PERSISTENT_MAX_CUS=240"),
        ({"TENSILE_FIXED_WGMXCC": "8"}, "TENSILE_FIXED_WGMXCC=8"),
    ],
)
def test_amd_trouble_gets_one_notice_and_only_on_amd(notices, amiss, words):
    (notice,) = notices(**amiss)
    assert words in notice and notices("cublaslt", **amiss) == []


def test_variables_that_workers_drop_are_named(notices):
    (notice,) = notices("cublaslt", PYTORCH_TUNABLEOP_ENABLED="1", PATH="/bin")
    assert "ignore PYTORCH_TUNABLEOP_ENABLED," in notice and "PATH" not in notice


def test_workers_neither_tune_online_nor_scan_and_keep_the_servers_launch_settings(notices):
    dropped = ["HIPBLASLT_CHECK_NUMERICS", "HIPBLASLT_TUNING_MODE", "HIP_ONLINE_TUNING"]
    kept = ["TENSILE_STREAMK_MAX_CUS", "TENSILE_SOLUTION_SELECTION_METHOD"]
    assert distorting_variables(dropped + kept) == dropped
    assert "ignore the override file" in notices(HIPBLASLT_TUNING_MODE="tune")[-1]
    assert "ignore the override file" not in notices(HIPBLASLT_TUNING_MODE="off")[-1]


def test_another_program_on_the_gpu_is_named_and_a_worker_is_not(notices):
    # The shell is this process's child, as a worker is. The cat that it starts is not.
    command = ["sh", "-c", "sh -c 'echo $$; exec cat'; true"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, **pipes) as worker:
        other = int(worker.stdout.readline())
        worker.stdin.write(b"\n")
        worker.stdout.readline()  # cat has started
        files = {f"{KFD}/proc/{pid}/vram_4711": str(2**30) for pid in (worker.pid, other)}
        (notice,) = notices(files=files)
    assert f"in use by process {other} cat." in notice


def test_cuda_program_is_a_tenant_and_a_monitor_is_not(notices, tmp_path):
    opened = {8: ["nvidia3"], HIDDEN_PID: ["nvidia3", "nvidia-uvm"], 10: ["nvidia-uvm"]}
    for pid, targets in opened.items():
        (folder := tmp_path / f"proc/{pid}/fd").mkdir(parents=True)
        for number, target in enumerate(targets):
            (folder / str(number)).symlink_to(f"/dev/{target}")
    (notice,) = notices("cublaslt")
    assert f"in use by process {HIDDEN_PID}." in notice


@pytest.mark.parametrize(
    ("groups", "limits", "expected"),
    [
        ("0::/job/step", {"job/step/memory.max": "max"}, 8192),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "4096"}, 4096),
        ("0::/", {"memory.max": "2048"}, 2048),
        ("4:memory:/job\n1:cpu:/", {"memory/job/memory.limit_in_bytes": "1024"}, 1024),
    ],
)
def test_free_memory_heeds_the_limit_of_a_job_or_container(
    tmp_path, monkeypatch, groups, limits, expected
):
    sizes_kb = {"MemTotal": 64, "MemFree": 1, "MemAvailable": 8}
    sizes_kb |= dict.fromkeys(("Buffers", "Cached", "Shmem", "Active", "Inactive"), 0)
    meminfo = "".join(f"{name}: {size} kB\n" for name, size in sizes_kb.items())
    files = {"proc/meminfo": meminfo, "proc/self/cgroup": groups}
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path / "proc"))
    for name, text in (files | {f"sys/fs/cgroup/{k}": v for k, v in limits.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_memory_bytes(tmp_path / "proc", tmp_path / "sys") == expected
