"""This script checks solutions of the shapes in a pickle on the stand-in, and saves the result."""

import pickle
import re
import sys
from contextlib import closing
from pathlib import Path

from gemmtune.backends.discovery import find_devices, open_backend
from gemmtune.backends.operands import make_operands
from gemmtune.backends.protocol import UnsupportedShapeError
from gemmtune.gemm import Placement
from gemmtune.worker.reference import Reference

CHECKED_SOLUTIONS = 4
SPLITS_K = re.compile(r"_GSU([2-9]|\d\d)")


def findings_of(backend, shape):
    try:
        problem = backend.open(shape)
    except UnsupportedShapeError as error:
        return {"refusal": str(error)}
    with closing(problem):
        operands = make_operands(shape, "cpu")
        reference = Reference(operands)
        problem.load(operands)
        indices = list(problem.space)
        split = [index for index in indices if SPLITS_K.search(problem.solution(index).name)]
        flaws = {}
        for index in indices[:: len(indices) // CHECKED_SOLUTIONS + 1] + split[:2]:
            problem.arrange(Placement.PLAIN, index)
            problem.start_check(index, 1)
            output = problem.finish_check()
            flaw = reference.mismatch(output.values, output.roundings) or output.stray_write
            flaws[problem.solution(index).name] = str(flaw) if flaw else None
        names = [problem.solution(index).name for index in indices]
        return {"names": names, "flaws": flaws, "splits_k": bool(split)}


if __name__ == "__main__":
    path = Path(sys.argv[1])
    name, (device,) = find_devices("hipblaslt", None)
    backend = open_backend(name, device, None)
    shapes = pickle.loads(path.read_bytes())
    path.write_bytes(pickle.dumps({shape: findings_of(backend, shape) for shape in shapes}))
