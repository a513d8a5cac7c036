"""This script prints as JSON what our checks find in vLLM's kernels, on a GPU or the stand-in.

The argument is the main backend.
"""

import json
import sys
from contextlib import closing
from dataclasses import replace

import torch

from gemmtune.backends.discovery import find_devices
from gemmtune.backends.worker_backends import open_backends
from gemmtune.gemm import DType, OperandValues, Placement, RoutedExperts, Scale, Shape
from gemmtune.worker.reference import Reference, new_reference
from tests.backends.vllm.calls import TOO_WIDE, block_fp8, calls

TOKENS = 19
LONG_SUMS = Shape(
    4096, 14336, 4096, DType.FP8, DType.BF16, scale=Scale.TENSOR, experts=RoutedExperts(2, 2, 2)
)


def findings(project, backend, **how):
    return json.loads(
        project.spawn(sys.executable, "-m", __name__, backend, **how).finish(0).stdout
    )


def flaw_of(backend, reference, solution_id=None):
    with closing(backend.open(reference.operands.shape)) as gemm:
        solution_id = solution_id or gemm.suggested[0]
        assert gemm.workspace_bytes(solution_id) == 0
        gemm.load(reference.operands)
        gemm.arrange(Placement.PAGE_END, solution_id)
        gemm.start_check(solution_id, 1)
        output = gemm.finish_check()
        flaw = output.stray_write or reference.mismatch(output.values)
        return str(flaw) if flaw else None


def sizes_that_repeat_the_answer(backend, shape):
    reference, repeating = new_reference(shape, backend.torch_device, OperandValues.SIGNS), []
    with closing(backend.open(shape)) as gemm:
        gemm.load(reference.operands)
        with gemm.series(Placement.PAGE_END) as series:
            series.expect(reference.rounded, shape)
            for tokens in (TOKENS, 1, 2):
                series.prepare(gemm.suggested[0], tokens)
                series.start()
                if series.repeats_expected():
                    repeating.append(tokens)
    return repeating


def too_wide_a_tile(backend, fp8):
    shape = block_fp8(TOKENS, k=512, fp8=fp8)
    usual, signs = (
        new_reference(shape, backend.torch_device, values)
        for values in (OperandValues.RANDOM, OperandValues.SIGNS)
    )
    memory = usual.operands.memory
    equal = {name: torch.full_like(memory[name], 0.5) for name in ("scale A", "scale B")}
    with_equal_scales = Reference(replace(usual.operands, memory={**memory, **equal}))
    with closing(backend.open(shape)) as gemm:
        k_tiles = {each.partition(",")[0].split("x")[2] for each in gemm.space}
    return {
        "in the space": sorted(map(int, k_tiles)),
        "check": flaw_of(backend, usual, TOO_WIDE),
        "proof": flaw_of(backend, signs, TOO_WIDE),
        "equal scales": flaw_of(backend, with_equal_scales, TOO_WIDE),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    name, devices = find_devices(sys.argv[1], None)
    backends = open_backends(name, devices[0], None)
    types = (DType.FP8, DType.BF16) if name == "cublaslt" else (DType.FP8_FNUZ, DType.FP16)
    found = {}
    for kind, call in calls(TOKENS, *types).items():
        triton = backends.for_shape(call)
        found[kind] = {
            "flaw": flaw_of(triton, new_reference(call, triton.torch_device)),
            "exact at": sizes_that_repeat_the_answer(triton, call),
        }
    found["too wide"] = too_wide_a_tile(triton, types[0])
    if name == "cublaslt":  # the interpreter would take hours
        found["long sums"] = flaw_of(triton, new_reference(LONG_SUMS, triton.torch_device))
    print(json.dumps(found))
