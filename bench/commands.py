"""Times the real command, of this checkout or of another."""

import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parents[1]


class Cost(NamedTuple):
    seconds: float
    supervisor_mb: float  # at its peak


@cache
def _warm_the_disk_cache() -> None:
    """Or the first command would pay for reading torch and the library, and the others not."""
    program = """import torch
from gemmtune.backends.gpu.native import loaded_paths
for path in loaded_paths("libcublasLt") + loaded_paths("libhipblaslt"):
    path.read_bytes()"""
    subprocess.run([sys.executable, "-c", program], cwd=HERE, check=True)


def cost_to_tune(source: Path, output: Path, *options: object, checkout: Path = HERE) -> Cost:
    """From start to exit, on one GPU. What it prints goes to a log beside the output."""
    source, output = source.absolute(), output.absolute()
    command = [sys.executable, "-m", "gemmtune", "-i", source, "-o", output, "--mp", 1, *options]
    environment = os.environ | {"XDG_STATE_HOME": f"{output}.state"}
    _warm_the_disk_cache()
    began, peak_mb = time.perf_counter(), 0.0
    with output.with_suffix(".log").open("w") as log:
        streams = {"stdout": log, "stderr": log}
        process = subprocess.Popen(map(str, command), cwd=checkout, env=environment, **streams)
        while process.poll() is None:
            peak_mb = max(peak_mb, _peak_mb(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.perf_counter() - began, peak_mb)


def _peak_mb(pid: int) -> float:
    """Of that process alone: `getrusage` would give its largest worker's."""
    status = Path(f"/proc/{pid}/status").read_text()
    found = re.search(r"Vm(?:HWM|RSS):\s*(\d+)", status)  # gVisor keeps no peak
    return int(found[1]) * 1024 / 1e6 if found else 0.0
