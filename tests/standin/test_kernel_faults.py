"""Faults that --fault puts on a kernel, and how they show."""

import signal

import pytest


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
