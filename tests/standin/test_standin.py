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


def test_a_result_whose_input_has_changed_is_not_made_up(run):
    script = "gemm = SquareGemm(); gemm.launch(); fill(gemm.ones, 0, 1); gemm.result()"
    assert "stale result" in run(script, status=-signal.SIGABRT).stderr


@pytest.mark.parametrize(
    ("options", "d_bytes", "kind", "line"),
    [
        (["--fault", "abort=_MT"], 256, "abort", "Memory access fault by GPU node-1 "),
        (["--bad-gpu", "0:ecc"], 256, "ecc", "Reason: DRAM ECC failure."),
        (["--reset-after", "1"], 256, "reset", "reason :GPU Hang"),
        ([], 255, "out-of-bounds", "Memory access fault"),
    ],
)
def test_a_device_fault_waits_for_the_synchronisation(run, events, options, d_bytes, kind, line):
    script = f"""
        gemm = SquareGemm()
        gemm.d = allocate({d_bytes})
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
