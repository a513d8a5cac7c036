"""The stand-in itself. Each script runs in a child process, with hip_client's names in scope."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from .build import StandinUnavailable, ensure_built

REPOSITORY = Path(__file__).parents[2]
PREAMBLE = """
import os, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
from tests.standin.hip_client import *
"""


@pytest.fixture(scope="module", autouse=True)
def built():
    try:
        ensure_built()
    except StandinUnavailable as reason:
        (pytest.fail if "CI" in os.environ else pytest.skip)(str(reason))


@pytest.fixture
def run(tmp_path):
    def run(script, *options, status=0):
        # gfx1100 has the smallest kernel tables, so the library starts soonest.
        launcher = ["-m", "tests.standin", "--arch", "gfx1100", "--state", tmp_path, *options]
        program = [sys.executable, "-c", PREAMBLE + textwrap.dedent(script)]
        done = subprocess.run(
            [sys.executable, *launcher, "--", *program],
            cwd=REPOSITORY,
            env={k: v for k, v in os.environ.items() if not k.endswith("_VISIBLE_DEVICES")},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def events(tmp_path):
    return lambda: list(map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines()))


@pytest.mark.parametrize(
    ("masks", "gpus"),
    [
        ({}, [0, 1, 2, 3]),
        ({"ROCR": "3,1,3,2"}, [3, 1]),
        ({"ROCR": "2,4,1"}, [2]),
        ({"ROCR": ""}, []),
        ({"HIP": "3,1,3,2"}, [3, 1, 2]),
        ({"HIP": "1,02,3"}, [1]),
        ({"HIP": "", "CUDA": "1"}, []),
        ({"ROCR": "3,2", "HIP": "1", "CUDA": "0"}, [2]),
        ({"ROCR": "3,2", "CUDA": "0"}, [3]),
        ({"ROCR": "0,GPU-910a2dec", "HIP": "GPU-910a2dec89025cc1"}, [1]),
    ],
)
def test_masks_set_after_loading_compose(run, masks, gpus):
    variables = {f"{name}_VISIBLE_DEVICES": value for name, value in masks.items()}
    printed = run(f"os.environ.update({variables}); print(*bus_ids())", "--gpus", "4").stdout
    assert printed.split() == [f"0000:{3 + 3 * gpu:02x}:00.0" for gpu in gpus]


def test_memory_runs_out_and_comes_back(run):
    script = """
        def free_mib():
            free = c_size_t()
            must("hipMemGetInfo", byref(free), None)
            return free.value >> 20
        block = allocate(60 << 20)
        assert free_mib() == 4
        assert call("hipMalloc", byref(c_void_p()), c_size_t(5 << 20)) == "OutOfMemory"
        assert [call("hipGetLastError"), call("hipGetLastError")] == ["OutOfMemory", "Success"]
        must("hipFree", block)
        assert free_mib() == 64
    """
    run(script, "--memory-mib", "64")


def test_bad_handles_flags_and_ranges_are_refused(run):
    run("""
        block, host, out = allocate(64), ctypes.create_string_buffer(128), byref(c_void_p())
        assert fill(block, 0, 65) == fill(host, 0, 1) == "InvalidValue"
        assert copy(host, block, 65) == copy(c_void_p(block.value + 64), host, 1) == "InvalidValue"
        must("hipFree", block)
        assert call("hipFree", block) == copy(host, block, 1) == "InvalidValue"
        assert call("hipSetDevice", 1) == "InvalidDevice"
        assert call("hipStreamCreateWithFlags", out, 2) == "InvalidValue"
        assert call("hipEventCreateWithFlags", out, 0x60000000) == "InvalidValue"
        assert call("hipStreamSynchronize", new_event()) == "ContextIsDestroyed"
        assert call("hipStreamBeginCapture", None, 0) == "StreamCaptureUnsupported"
        assert end_capture(new_stream())[0] == "IllegalState"
    """)


def test_synchronising_allocating_or_loading_spoils_a_capture(run):
    run("""
        stream, out = new_stream(), byref(c_void_p())
        for forbidden in [
            ("hipStreamSynchronize", stream),
            ("hipMalloc", out, c_size_t(8)),
            ("hipModuleLoadData", out, b"code"),
        ]:
            must("hipStreamBeginCapture", stream, 0)
            assert call(*forbidden) == "StreamCaptureUnsupported"
            assert end_capture(stream)[0] == "StreamCaptureInvalidated"
    """)


def test_graphs_can_be_turned_off(run):
    run("assert call('hipStreamBeginCapture', new_stream(), 0) == 'NotSupported'", "--no-graphs")


def test_only_synchronised_events_outside_graphs_have_times(run):
    run("""
        stream, start, stop = new_stream(), new_event(), new_event()
        assert elapsed(start, stop)[0] == "InvalidHandle"
        must("hipEventRecord", start, stream)
        must("hipEventRecord", stop, stream)
        assert elapsed(start, stop)[0] == "NotReady"
        must("hipEventSynchronize", stop)
        assert elapsed(start, stop)[0] == "Success"

        must("hipStreamBeginCapture", stream, 0)
        must("hipEventRecord", stop, stream)
        replay(end_capture(stream)[1], stream)
        must("hipStreamSynchronize", stream)
        assert elapsed(start, stop)[0] == "InvalidHandle"
    """)


def test_fences_cost_time_and_only_short_intervals_go_negative(run):
    run("""
        block = allocate(8)
        def times_us(fills, flags):
            start, stop = new_event(flags), new_event(flags)
            for _ in range(200):
                must("hipEventRecord", start, None)
                for _ in range(fills):
                    fill(block, 0, 8)
                must("hipEventRecord", stop, None)
                must("hipEventSynchronize", stop)
                yield elapsed(start, stop)[1]
        assert 0 < sum(time < 0 for time in times_us(1, NO_SYSTEM_FENCE)) < 20
        long = list(times_us(10, NO_SYSTEM_FENCE))
        assert 0 < min(long) < max(long) < min(times_us(10, 0))
    """)


def test_a_shape_is_captured_only_after_a_launch_and_runs_only_on_replay(run):
    run("""
        gemm = SquareGemm(new_stream())
        must("hipStreamBeginCapture", gemm.stream, 2)
        assert not gemm.launch()
        assert end_capture(gemm.stream)[0] == "StreamCaptureInvalidated"

        gemm.stream = new_stream()
        assert gemm.launch()
        fill(gemm.d, 0, gemm.BYTES, gemm.stream)
        must("hipStreamBeginCapture", gemm.stream, 0)
        assert gemm.launch()
        _, graph = end_capture(gemm.stream)
        assert set(gemm.result()) == {0}
        replay(graph, gemm.stream)
        assert set(gemm.result()) == {gemm.SIZE}
    """)


def test_a_later_write_to_part_of_a_result_is_kept(run):
    run("""
        gemm = SquareGemm()
        gemm.launch()
        fill(c_void_p(gemm.d.value + 4), 0, 4)
        assert gemm.result() == [8, 0] + [8] * 62
    """)


def test_large_copies_within_an_allocation_take_effect_in_order(run):
    run("""
        MIB = 1 << 20
        start = allocate(4 * MIB).value
        at = [c_void_p(start + n * MIB) for n in range(4)]
        fill(at[0], 1, MIB)
        copy(at[1], at[0], MIB)
        copy(at[2], at[0], 2 * MIB)
        fill(at[1], 2, MIB)
        copy(at[0], at[1], MIB)
        assert read(start, 4 * MIB) == bytes([2]) * 2 * MIB + bytes([1]) * 2 * MIB

        gemm = SquareGemm()
        copy(at[0], gemm.ones, gemm.BYTES)
        copy(at[3], at[0], MIB)
        gemm.ones = at[3]
        gemm.launch()
        assert gemm.result() == [8] * 64
    """)


def test_a_result_whose_input_has_changed_is_not_made_up(run):
    script = "gemm = SquareGemm(); gemm.launch(); fill(gemm.ones, 0, 1); gemm.result()"
    assert "stale result" in run(script, status=-signal.SIGABRT).stderr


@pytest.mark.parametrize(
    ("options", "d_offset", "kind", "line"),
    [
        (["--fault", "abort=_MT"], 0, "abort", "Memory access fault by GPU node-1 "),
        (["--bad-gpu", "0:ecc"], 0, "ecc", "Reason: DRAM ECC failure."),
        (["--reset-after", "1"], 0, "reset", "reason :GPU Hang"),
        ([], (2 << 20) - 255, "out-of-bounds", "Memory access fault"),
    ],
)
def test_a_device_fault_waits_for_the_synchronisation(run, events, options, d_offset, kind, line):
    script = f"""
        gemm = SquareGemm()
        gemm.d = c_void_p(allocate(256).value + {d_offset})
        print(gemm.launch(), flush=True)
        call("hipStreamSynchronize", None)
    """
    done = run(script, *options, status=-signal.SIGABRT)
    assert done.stdout == "True\n"
    assert line in done.stderr
    assert [event.get("kind", event["event"]) for event in events()] == ["start", kind]


def test_a_sticky_error_is_silent_and_never_clears(run):
    script = """
        assert SquareGemm().launch()
        assert call("hipStreamSynchronize", None) == "IllegalAddress"
        assert call("hipGetLastError") == call("hipSetDevice", 0) == "IllegalAddress"
    """
    assert run(script, "--fault", "sticky=.").stderr == ""


def test_two_live_processes_on_one_gpu_are_reported(run, events):
    run("""
        import subprocess, sys
        allocate(1)
        child = "from tests.standin.hip_client import *; allocate(1)"
        subprocess.run([sys.executable, "-c", child], check=True)
    """)
    run("allocate(1)")
    run("bus_ids()")
    assert [event["event"] for event in events()] == ["start", "start", "shared", "start"]


def test_mapped_memory_is_counted_checked_and_outlasts_its_mapping(run):
    script = """
        size, granule, out = 2 << 20, c_size_t(), byref(c_void_p())
        for option, expected in enumerate([4096, size]):
            must("hipMemGetAllocationGranularity", byref(granule), DEVICE_MEMORY, option)
            assert granule.value == expected
        base = reserve(12 << 30, alignment=size)
        assert base % 8192 == 4096
        assert set_access(base, size) == call("hipFree", c_void_p(base)) == "InvalidValue"
        handle = map_at(base, size)
        assert set_access(base, 4096) == "InvalidValue"
        assert call("hipMemMap", *sizes(base, size, 0), handle, None) == "InvalidValue"
        assert call("hipMemAddressFree", *sizes(base, 12 << 30)) == "InvalidValue"
        assert call("hipMemCreate", out, c_size_t(100), DEVICE_MEMORY, None) == "InvalidValue"
        assert call("hipMemCreate", out, c_size_t(size), DEVICE_MEMORY, None) == "OutOfMemory"
        set_access(base, size)
        gemm = BiasGemm()
        gemm.at["d"] = base + 4096
        assert gemm.run()
        fill(c_void_p(base), 0, size)
        fill(c_void_p(base), 7, 2)
        must("hipMemUnmap", *sizes(base, size))

        map_at(base + size, size, handle)
        set_access(base + size, size)
        must("hipMemRelease", handle)
        assert read(base + size, size).rstrip(bytes(1)) == bytes([7, 7])
        must("hipMemUnmap", *sizes(base + size, size))
        must("hipMemAddressFree", *sizes(base, 12 << 30))
        allocate(size)
    """
    run(script, "--memory-mib", "3")


def test_mapping_can_be_turned_off(run):
    run("assert set_access(4096, 4096) == 'NotSupported'", "--no-vmm")


def test_a_new_mapping_on_gfx1201_loses_stores_at_first(run):
    script = """
        def first_store():
            address = reserve(4096)
            map_at(address, 4096)
            set_access(address, 4096)
            fill(c_void_p(address), 1, 1)
            return read(address, 1)[0]
        assert 0 in [first_store() for _ in range(20)]
        fill(c_void_p(address := guarded(4096)), 1, 1)
        assert read(address, 1)[0] == 1
    """
    run(script, "--arch", "gfx1201")


@pytest.mark.parametrize("mapping", ["", "map_at(address, 4096)"])
@pytest.mark.parametrize("use", ["read(address, 1)", "fill(c_void_p(address), 0, 1)"])
def test_memory_that_is_unmapped_or_without_access_faults(run, mapping, use):
    script = f"""
        print(hex(address := reserve(4096)), flush=True)
        {mapping}
        {use}
        call("hipDeviceSynchronize")
    """
    done = run(script, status=-signal.SIGABRT)
    assert f"on address {done.stdout.strip()}." in done.stderr


@pytest.mark.parametrize(
    ("kind", "operand"),
    [
        ("underread", "a"),
        ("overread", "b"),
        ("overread-bias", "bias"),
        ("overread-workspace", "workspace"),
        ("overwrite", "d"),
    ],
)
def test_a_stray_access_faults_only_beside_an_unmapped_page(run, events, kind, operand):
    script = f"""
        gemm, size = BiasGemm(k_parts=2), 1 << 20
        assert gemm.run()
        start = guarded(size)
        under, end = {kind == "underread"}, start + size
        gemm.at["{operand}"] = start if under else end - gemm.size_bytes["{operand}"]
        print(hex(start - 1024 if under else end), flush=True)
        gemm.run()
    """
    done = run(script, "--fault", f"{kind}=.", status=-signal.SIGABRT)
    assert f"on address {done.stdout.strip()}." in done.stderr
    assert (events()[-1]["kind"], events()[-1]["address"]) == (kind, int(done.stdout, 16))


@pytest.mark.parametrize("offset", [-256, 4096])
def test_wrap4g_faults_across_or_just_above_a_line(run, events, offset):
    script = f"""
        gemm, line = BiasGemm(), ((reserve(12 << 30) >> 32) + 2) << 32
        guarded(2 << 20, at=line - (1 << 20))
        gemm.at.update(a=line + (128 << 10), b=line + (256 << 10), d=line - 512)
        assert gemm.run()
        gemm.at["d"] = line + {offset}
        print(gemm.at["d"] >> 32 << 32, flush=True)
        gemm.run()
    """
    done = run(script, "--fault", "wrap4g=.", status=-signal.SIGABRT)
    assert 0 <= events()[-1]["address"] - int(done.stdout) < 96 << 10


def test_a_dirty_workspace_spoils_only_a_split_k(run):
    script = """
        for k_parts in (1, 2):
            gemm = BiasGemm(k_parts=k_parts)
            assert gemm.run() and gemm.run()
            fill(c_void_p(gemm.at["workspace"]), 1, 8)
            assert gemm.run() == (k_parts == 1)
    """
    run(script, "--fault", "dirty=.")


def test_odd_kernels_are_wrong_at_odd_n_above_one(run):
    run("assert [BiasGemm(n).run() for n in (1, 2, 3)] == [True, True, False]", "--fault", "odd=.")


def test_slow_odd_kernels_take_five_times_as_long_at_odd_n(run, events):
    for options in ([], ["--slow-odd", "MT16x16"]):
        run("BiasGemm(2).run(); BiasGemm(3).run()", "--trace", *options)
    even, odd, *slowed = [event["time_us"] for event in events() if event["event"] == "launch"]
    assert slowed == pytest.approx([even, 5 * odd])


def test_launches_can_take_wall_time_in_proportion(run, events):
    script = "start = time.monotonic(); BiasGemm().run(); print(time.monotonic() - start)"
    wall_s = float(run(script, "--trace", "--launch-wall-scale", "20000").stdout)
    assert wall_s >= 20000 * events()[-1]["time_us"] / 1e6 > 0.03


def test_the_experimental_suite_is_another_build(run):
    try:
        ensure_built(suite="experimental")
    except StandinUnavailable as reason:
        pytest.skip(str(reason))  # Packages leave that suite when they move on to sid.
    script = """
        gemm, version = SquareGemm(), ctypes.c_int()
        assert gemm.launch() and set(gemm.result()) == {gemm.SIZE}
        must("hipblasLtGetVersion", gemm._handle, byref(version))
        print(version.value)
    """
    assert run(script, "--suite", "experimental").stdout != run(script).stdout
