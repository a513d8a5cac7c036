"""This script SIMULATES eight GPUs against one, on the stand-in: python -m bench.parallel

Kernels sleep for a multiple of their modelled time, so that the workers wait on their GPUs
rather than on the host's few cores. The clock starts at the second shape. Before it come the
workers' start, which is all CPU work, and the GPUs' speed tests, which slowed kernels drag out.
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
from gemmtune.journal.files import RunFiles
from gemmtune.journal.lines import LineReader
from gemmtune.journal.records import Taken

SHAPES = [Shape(m, 64, 256, DType.BF16, DType.BF16) for m in range(3, 643, 4)]
WALL_SCALE = 500


def tune(gpus: int, folder: Path, wall_scale: float = WALL_SCALE) -> float:
    """Returns the seconds from the start of the second shape to the exit."""
    source, output = folder / "untuned.csv", folder / f"{gpus}.csv"
    source.write_text("\n".join(untuned_lines(SHAPES)))
    standin = f"-m tests.standin --arch gfx1100 --gpus {gpus} --launch-wall-scale {wall_scale} --"
    command = [sys.executable, *standin.split(), sys.executable, "-m", "gemmtune"]
    command += ["-i", str(source), "-o", str(output)]
    environment = os.environ | {"XDG_STATE_HOME": str(folder)}
    subprocess.run(command, capture_output=True, env=environment, check=True)
    ended = time.time()
    records = map(LineReader().decode, RunFiles.of(output).journal.read_bytes().splitlines())
    taken = [each for each in records if isinstance(each, Taken)]
    return ended - taken[1].time_s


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
    print(f"Simulation, {len(SHAPES)} shapes, kernels x {scale:g}")
    print(f"1 GPU: {one:.1f} s; 8 GPUs: {eight:.1f} s; {one / eight:.2f}x")


if __name__ == "__main__":
    main()
