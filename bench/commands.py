"""Times the real command, of this checkout or of another."""

import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

HERE = Path(__file__).parents[1]


@cache
def _warm_the_disk_cache() -> None:
    """Or the first command would pay for reading torch and the library, and the others not."""
    program = """import torch
from gemmtune.backends.gpu.native import loaded_paths
for path in loaded_paths("libcublasLt") + loaded_paths("libhipblaslt"):
    path.read_bytes()"""
    subprocess.run([sys.executable, "-c", program], cwd=HERE, check=True)


def seconds_to_tune(source: Path, output: Path, *options: object, checkout: Path = HERE) -> float:
    """From start to exit, on one GPU. What it prints goes to a log beside the output."""
    source, output = source.absolute(), output.absolute()
    command = [sys.executable, "-m", "gemmtune", "-i", source, "-o", output, "--mp", 1, *options]
    environment = os.environ | {"XDG_STATE_HOME": f"{output}.state"}
    _warm_the_disk_cache()
    began = time.perf_counter()
    with output.with_suffix(".log").open("w") as log:
        streams = {"stdout": log, "stderr": log}
        subprocess.run(
            list(map(str, command)), cwd=checkout, env=environment, check=True, **streams
        )
    return time.perf_counter() - began
