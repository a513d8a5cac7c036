"""Becomes `aiter/ops/recorders.py`: aiter's compiled ops, which note the call and use torch."""

import json
import operator
import os
from functools import cache
from pathlib import Path

__all__ = [
    "LLMM1",
    "gemm_a16w16_asm",
    "hipb_create_extension",
    "hipb_mm",
    "wvSpltK",
    "wv_splitk_small_fp16_bf16",
]

_SITE = Path(__file__).parents[2]
_FAULTS = json.loads((_SITE / "faults.json").read_text())


def record(m: int, op: str, index: int | None = None, kernel: str | None = None) -> None:
    _log_once(m, op, index, kernel)
    if m in _FAULTS["abort_at_m"]:
        os.abort()
    if m in _FAULTS["raise_at_m"]:
        raise RuntimeError("no kernel for it")


@cache  # so that a timed loop writes nothing
def _log_once(*call) -> None:
    with (_SITE / "calls.jsonl").open("a") as log:
        log.write(json.dumps(call) + "\n")


def _product(activations, transposed_weights, bias=None, scales=()):
    result = activations.float() @ transposed_weights.float()
    for scale in scales:
        result = result if scale is None else result * scale
    return result if bias is None else result + bias.float()


def hipb_create_extension() -> None:
    """The real one makes a handle and a workspace, and torch needs neither."""


def hipb_mm(mat1, mat2, solution_index, bias=None, out_dtype=None, *scales):
    # The real op declares an int, and one empty cell makes pandas read every index as a float.
    record(len(mat1), "hipb_mm", operator.index(solution_index))
    return _product(mat1, mat2, bias, scales).to(out_dtype or mat1.dtype)


def gemm_a16w16_asm(activations, weights, out, bias=None, split_k=None, kernel=None):
    record(len(activations), "gemm_a16w16_asm", kernel=kernel)
    return out.copy_(_product(activations, weights.t(), bias))


def _skinny(op: str):
    def run(weights, activations, out, *launch_settings) -> None:
        record(len(activations), op)
        out.copy_(_product(activations, weights.t()))

    return run


wvSpltK = _skinny("wvSpltK")
LLMM1 = _skinny("LLMM1")
wv_splitk_small_fp16_bf16 = _skinny("wv_splitk_small_fp16_bf16")
