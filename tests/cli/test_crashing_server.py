"""From a server that crashes in a default kernel to one that runs: record, check, tune, env."""

import shlex
import signal
import sys

from gemmtune.gemm import kernel_id

SERVER = """
from tests.standin.hipblaslt_client import Problem

for tokens, outputs, inputs in (640, 256, 128), (640, 256, 128), (24, 48, 1024):
    problem = Problem(m=outputs, n=tokens, k=inputs)
    assert problem.is_right(problem.default())
print("served")
"""


def test_a_server_that_crashed_in_a_default_kernel_runs_after_tuning(project, gpus):
    (project.folder / "server.py").write_text(SERVER)
    server = sys.executable, "server.py"
    healthy = project.spawn(*server, on=gpus(1, "--trace")).finish(0)
    kernel = next(each["kernel"] for each in healthy.events("launch") if each["n"] == 24)
    machine = {"on": gpus(1, abort=kernel), "env": {"XDG_STATE_HOME": str(project.folder)}}

    crashed = project.gemmtune(
        "record", "--to", "gemms.log", "--", *server, status=128 + signal.SIGABRT, **machine
    )
    assert "Memory access fault" in crashed.stderr and "served" not in crashed.stdout
    assert "last GEMM was M=24 N=48 K=1024" in crashed.stderr

    checked = project.gemmtune("check", "gemms.log", status=1, **machine)
    assert kernel in checked.stdout and kernel_id(kernel) in checked.stdout

    _, *remedy = shlex.split(checked.stdout.partition("To replace them: ")[2].splitlines()[0])
    project.gemmtune(*remedy, **machine)

    script = 'eval "$(python -m gemmtune env tuned/gemms_tuned.csv --for vllm)"; exec "$@"'
    mended = project.spawn("sh", "-c", script, "sh", *server, **machine).finish(0)
    assert mended.stdout == "served\n" and not mended.events("fault")
