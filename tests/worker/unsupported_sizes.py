"""This script prints the sizes at which the library refuses each fp8 row, given as M:INDEX.

It runs on the stand-in and shares no code with gemmtune. It tries every size that aiter's rule
sends to the row.
"""

import json
import sys

import numpy as np

from tests.consumers.aiter.test_padding import tried_by_aiter
from tests.standin.hipblaslt_client import Problem, extension

GET_INDEX = "16getIndexFromAlgoER22_hipblasLtMatmulAlgo_t"

if __name__ == "__main__":
    n, k = map(int, sys.argv[1:3])
    problem = Problem("f8_fnuz bf16", m=n, k=k, scale="scalar")
    by_index = {extension(GET_INDEX, each.algo): each for each in problem.all_solutions()}
    refused = {}
    for argument in sys.argv[3:]:
        row, index = map(int, argument.split(":"))
        refused[argument] = []
        for m in (m for m, tried in tried_by_aiter(range(1, 2 * row), n).items() if row in tried):
            problem.b = problem.b[0], problem._layout(np.empty((m, k), "u1"), problem.input)
            problem.d = problem.d[0], problem._layout(np.empty((m, n), "u2"), problem.output)
            if problem.workspace_needed(by_index[index]) is None:
                refused[argument].append(m)
    print(json.dumps(refused))
