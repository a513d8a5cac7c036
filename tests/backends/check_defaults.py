"""This script prints as JSON what is wrong with each named kind's default, on a GPU or a stand-in.

The arguments are the backend, its library or "-", and the kinds.
"""

import json
import sys
from contextlib import closing
from pathlib import Path

import torch

from gemmtune.backends.discovery import find_devices, open_backend
from gemmtune.backends.operands import make_operands
from gemmtune.backends.protocol import RefusedLaunchError, UnsupportedShapeError
from gemmtune.gemm import Placement
from gemmtune.worker.reference import Reference
from tests.backends.kinds import KINDS


def check_defaults(project, backend, names, library="-", **how):
    """Returns each kind's refusal, or else its default and its flaws in two placements."""
    run = project.spawn(sys.executable, "-m", __name__, backend, library, *names, **how).finish(0)
    return json.loads(run.stdout)


def checked_default(backend, shape):
    with closing(backend.open(shape)) as gemm:
        if not gemm.suggested:
            raise UnsupportedShapeError("the library suggests nothing")
        reference, flaws = Reference(make_operands(shape, backend.torch_device)), []
        gemm.load(reference.operands)
        for placement in (Placement.PLAIN, Placement.PAGE_END):
            gemm.arrange(placement, gemm.suggested[0])
            gemm.start_check(gemm.suggested[0], 2)
            output = gemm.finish_check()
            flaw = output.stray_write or reference.mismatch(output.values, output.roundings)
            flaws.append(str(flaw) if flaw else None)
        return {"default": gemm.suggested[0], "flaws": flaws}


if __name__ == "__main__":
    torch.set_num_threads(1)
    requested, path, *names = sys.argv[1:]
    library = None if path == "-" else Path(path)
    name, devices = find_devices(requested, library)
    backend, found = open_backend(name, devices[0], library), {}
    for kind in names:
        try:
            found[kind] = checked_default(backend, KINDS[kind])
        except (UnsupportedShapeError, RefusedLaunchError) as error:
            found[kind] = {"refusal": str(error)}
    print(json.dumps(found))
