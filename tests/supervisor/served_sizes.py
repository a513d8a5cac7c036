"""Run on the stand-in: what the library picks for a layer at each M, under any override file.

It shares no code with gemmtune. The arguments are the types, N, K, the last M, and the sizes at
which to launch the pick too. It prints each pick's index, or null if it fails the support check.
"""

import json
import sys
from ctypes import c_int

import numpy as np

from tests.standin.hipblaslt_client import Problem, extension
from tests.worker.unsupported_sizes import GET_INDEX

if __name__ == "__main__":
    types, (n, k, last, *launched) = sys.argv[1], map(int, sys.argv[2:])
    scale = "scalar" if types.startswith("f8") else None
    problem, picks = Problem(types, m=n, k=k, scale=scale), []
    for m in range(1, last + 1):
        problem.b = problem.b[0], problem._layout(np.empty((m, k), "u1"), problem.input)
        problem.d = problem.d[0], problem._layout(np.empty((m, n), "u1"), problem.output)
        pick = problem.default()
        index = c_int(extension(GET_INDEX, pick.algo)).value
        picks.append(None if problem.workspace_needed(pick) is None else index)
    for m in launched:
        problem = Problem(types, m=n, n=m, k=k, scale=scale)
        assert problem.is_right(problem.default())
    print(json.dumps(picks))
