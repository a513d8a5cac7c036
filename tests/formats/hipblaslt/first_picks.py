"""Asks the library for its first pick at each shape of a log, prints it, and launches it.

The arguments are the log and, if its shapes depend on it, the architecture.
"""

import sys
from pathlib import Path

from gemmtune.backends.gpu.engine import GpuBackend
from gemmtune.backends.hipblaslt.binding import Hipblaslt
from gemmtune.formats.read_options import ReadOptions
from gemmtune.formats.workload import read_workload
from gemmtune.gemm import Placement

if __name__ == "__main__":
    backend = GpuBackend(Hipblaslt(None), "cpu")
    for shape in read_workload([Path(sys.argv[1])], ReadOptions(), *sys.argv[2:]).shapes:
        problem = backend.open(shape)
        index = problem.suggested[0]
        problem.arrange(Placement.ROTATING, index)
        problem.start_glance(index)
        problem.finish_timing()
        problem.close()
        print(f"{shape}: {index}")
