"""The real Triton compiles vLLM's real kernels for AMD's GPUs, in our pool."""

import json
import re
import signal
import sys

import psutil
import pytest

from gemmtune.backends.vllm import compile_pool
from gemmtune.backends.vllm.compile_pool import CompilePool, pool_size
from gemmtune.backends.vllm.compile_process import Request
from tests.backends.vllm import compile_calls
from tests.real_vllm.triton_standin import SHARED_BYTES, Options
from tests.support import needs
from tests.support.processes import wait_until


@pytest.mark.parametrize(
    ("arch", "fp8"), [("gfx942", "float8_e4m3fnuz"), ("gfx950", "float8_e4m3fn")]
)
def test_candidates_compile_within_the_shared_memory_and_no_launch_compiles_again(
    project, arch, fp8
):
    cache = {"TRITON_CACHE_DIR": str(project.folder / "cache")}
    env = needs.vllm_environment(Options(arch)) | cache
    run = project.spawn(sys.executable, "-m", compile_calls.__name__, fp8, env=env).finish(0)
    found = json.loads(run.stdout)

    for kind in ("block", "experts"):
        assert not any(found[kind]["refusals"])
        assert len(found[kind]["binaries"]) >= 3, "1, a multiple of 16, and any other size"
        for binary in found[kind]["binaries"]:
            assert binary["was cached"] and binary["arch"] == arch and "hsaco" in binary["files"]
            assert 0 < binary["shared"] <= SHARED_BYTES[arch]
    needs_kib = re.fullmatch(r"it needs (\d+) KiB of shared memory", found["large"])[1]
    assert int(needs_kib) << 10 > SHARED_BYTES[arch]
    assert "colour" in found["unknown setting"]
    assert "libtriton.so" in found["libraries"]
    assert not [name for name in found["libraries"] if "torch" in name or "amdhip" in name]


@pytest.mark.parametrize(
    ("number", "error"),
    [(signal.SIGSEGV, "crashed with status -11"), (signal.SIGSTOP, "took over 3 s")],
)
def test_a_compiler_that_crashes_or_hangs_costs_one_candidate(tmp_path, monkeypatch, number, error):
    # This Triton never ends its import while the file is there.
    (tmp_path / "wait").touch()
    (tmp_path / "triton.py").write_text(
        f"import os, time\nopen('{tmp_path}/pid', 'w').write(str(os.getpid()))\n"
        f"while os.path.exists('{tmp_path}/wait'): time.sleep(0.01)\n"
        "raise ValueError('the next one was reached')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    pool = CompilePool(1, deadline_s=3 if number == signal.SIGSTOP else 600)
    first = pool.submit(Request("kernels.py", "first", "{}"))
    pid_file = tmp_path / "pid"
    wait_until(lambda: first.done() or (pid_file.exists() and pid_file.read_text()))
    if not first.done():
        psutil.Process(int(pid_file.read_text())).send_signal(number)

    assert error in first.result().error
    (tmp_path / "wait").unlink()
    pool._deadline_s = 600
    assert (
        "the next one was reached"
        in pool.submit(Request("kernels.py", "next", "{}")).result().error
    )


@pytest.mark.parametrize(
    ("workers", "free_gib", "in_all"), [(1, 512, 64), (1, 10, 10), (8, 512, 64), (8, 20, 16)]
)
def test_the_pools_of_all_workers_fit_the_machines_cores_and_memory(
    monkeypatch, workers, free_gib, in_all
):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    monkeypatch.setattr(compile_pool, "free_memory_bytes", lambda: free_gib << 30)
    assert workers * pool_size(own_cores=64 // workers) == in_all
