"""This script SIMULATES eight GPUs against one, on the stand-in: python -m bench.parallel

Kernels sleep for a multiple of their modelled time, so that the workers wait on their GPUs
rather than on the host's few cores. Start-up is shown apart, since it is all CPU work. It ends when
the first worker is ready, so what the other seven still need to import torch counts as tuning.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gemmtune.gemm import DType, Shape
from gemmtune.inputs.lists.shape_list import untuned_lines

SHAPES = [Shape(m, 64, 256, DType.BF16, DType.BF16) for m in range(3, 643, 4)]
WALL_SCALE = 500


def tune(gpus: int, folder: Path, wall_scale: float = WALL_SCALE) -> tuple[float, float]:
    """Returns the seconds to the first worker's start, and those from there to the exit."""
    source = folder / "untuned.csv"
    source.write_text("\n".join(untuned_lines(SHAPES)))
    standin = f"-m tests.standin --arch gfx1100 --gpus {gpus} --launch-wall-scale {wall_scale} --"
    command = [sys.executable, *standin.split(), sys.executable, "-m", "gemmtune"]
    command += ["-i", str(source), "-o", str(folder / f"{gpus}.csv")]
    began = ready = time.perf_counter()
    environment = os.environ | {"XDG_STATE_HOME": str(folder)}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    ) as process:
        assert process.stdout
        for line in process.stdout:
            if line.startswith("Tuning with"):
                ready = time.perf_counter()
    assert process.returncode == 0
    return ready - began, time.perf_counter() - ready


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulate eight GPUs against one.")
    parser.add_argument(
        "--wall-scale",
        type=float,
        default=WALL_SCALE,
        help="how many times its modelled time a kernel sleeps",
    )
    scale = parser.parse_args().wall_scale
    with tempfile.TemporaryDirectory() as folder:
        one, eight = (tune(gpus, Path(folder), scale) for gpus in (1, 8))
    print(f"Simulation, {len(SHAPES)} shapes, kernels x {scale:g}; seconds of start-up + tuning")
    print(f"1 GPU: {one[0]:.1f} + {one[1]:.1f}; 8 GPUs: {eight[0]:.1f} + {eight[1]:.1f}")
    print(f"Tuning: {one[1] / eight[1]:.2f}x; with start-up: {sum(one) / sum(eight):.2f}x")


if __name__ == "__main__":
    main()
