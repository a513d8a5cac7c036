"""The tolerance lets honest rounding through, and nothing else."""

import pytest
import torch

from gemmtune.backends.operands import (
    make_operands,
    saturated,
    torch_dtype,
    view_activations,
    view_weights,
)
from gemmtune.gemm import DType, Scale
from gemmtune.verdicts import VerdictKind
from gemmtune.worker.reference import Reference
from tests.support import shape

each_problem = pytest.mark.parametrize(
    "problem",
    [
        shape(1, 128, 4096, DType.BF16, DType.FP32),
        shape(16, 64, 4096, DType.BF16, bias=True),
        shape(16, 64, 16384, DType.FP16),
        shape(16, 64, 7, DType.FP32),
        shape(16, 64, 1024, DType.FP8, DType.BF16, scale=Scale.ROW),
        shape(16, 64, 1024, DType.BF8, DType.BF16, b_dtype=DType.FP8),
        shape(16, 64, 4096, DType.TF32, DType.FP32),
    ],
    ids=str,
)


each_split_problem = pytest.mark.parametrize(
    "problem",
    [
        shape(1, 128, 4096, DType.BF16, DType.FP32),
        shape(16, 64, 16384, DType.BF16),
        shape(256, 1024, 4096, DType.BF16),
    ],
    ids=str,
)


def product_split_in_bf16(operands, splits):
    """Splits K as a kernel does that adds each part's sum to an output of bfloat16."""
    problem = operands.shape
    left = view_activations(operands.b, problem).float()
    right = view_weights(operands.a, problem).float()
    parts = zip(left.chunk(splits, 2), right.chunk(splits, 2), strict=True)
    return sum((a @ b.mT).bfloat16() for a, b in parts).to(torch_dtype(problem.out_dtype))


def product_in_fp32(operands, terms=slice(None)):
    """Sums the product 16 terms at a time and in order, as a matrix unit does."""
    problem = operands.shape
    left = view_activations(operands.b, problem).float()[..., terms]
    right = view_weights(operands.a, problem).float()[..., terms]
    result = sum(a @ b.mT for a, b in zip(left.split(16, 2), right.split(16, 2), strict=True))
    if problem.scale is not Scale.NONE:
        result = result * operands.scale_a * operands.scale_b[:, None]
    if problem.bias:
        result = result + operands.bias.float()
    return result.to(torch_dtype(problem.out_dtype))


@each_problem
def test_sum_in_fp32_passes_until_one_term_is_dropped(problem):
    operands = make_operands(problem, "cpu")
    reference = Reference(operands)
    assert reference.mismatch(product_in_fp32(operands)) is None
    assert reference.mismatch(product_in_fp32(operands, slice(-1))) is not None


@each_problem
@pytest.mark.parametrize("value", [torch.nan, torch.inf, 100.0])
def test_one_bad_element_is_wrong(problem, value):
    operands = make_operands(problem, "cpu")
    output = product_in_fp32(operands)
    output[-1, -1, -1] = value
    flaw = Reference(operands).mismatch(output)
    assert flaw.kind is VerdictKind.WRONG and flaw.text.startswith(
        f"1 of {output.numel()} elements"
    )


@each_problem
@pytest.mark.parametrize("row", [0, -1])
def test_an_output_that_passed_at_another_token_count_hides_no_bad_element(problem, row):
    operands = make_operands(problem.with_m(12), "cpu")
    reference, output = Reference(operands), product_in_fp32(operands)
    for m in (8, 12, 4, 8):
        spoiled = output[:, :m].clone()
        spoiled[0, row, 0] = 100
        for _ in range(2):
            flaw = reference.first_rows(m).mismatch(spoiled)
            assert flaw.text.startswith(f"1 of {spoiled.numel()} ")
            assert reference.first_rows(m).mismatch(output[:, :m]) is None


@each_split_problem
@pytest.mark.parametrize("splits", [4, 16, 64])
def test_partial_sums_that_are_rounded_to_bf16_are_only_imprecise(problem, splits):
    operands = make_operands(problem, "cpu")
    flaw = Reference(operands).mismatch(product_split_in_bf16(operands, splits))
    assert flaw.kind is VerdictKind.IMPRECISE and flaw.text.endswith("too imprecise")


@each_problem
def test_a_dropped_tile_of_k_is_wrong(problem):
    operands = make_operands(problem, "cpu")
    output = product_in_fp32(operands, slice(-min(32, problem.k // 2)))
    assert Reference(operands).mismatch(output).kind is VerdictKind.WRONG


@each_problem
def test_one_unwritten_element_is_wrong(problem):
    operands = make_operands(problem, "cpu")
    output = product_in_fp32(operands)
    output[0, 0, :1].view(torch.uint8).fill_(problem.out_dtype.filler_byte)
    flaw = Reference(operands).mismatch(output)
    assert flaw.kind is VerdictKind.WRONG and flaw.text.endswith("unwritten")


@each_split_problem
@pytest.mark.parametrize("error", [torch.nan, 2.0])
def test_imprecise_elements_hide_no_wrong_one(problem, error):
    operands = make_operands(problem, "cpu")
    output = product_split_in_bf16(operands, 16)
    output[0, 0, 0] += error
    assert Reference(operands).mismatch(output).kind is VerdictKind.WRONG


@pytest.mark.parametrize("out", [DType.INT8, DType.INT32])
def test_an_integer_that_is_off_by_one_is_wrong_and_never_imprecise(out):
    problem = shape(16, 64, 4096, DType.INT8, out)
    operands = make_operands(problem, "cpu")
    left, right = view_activations(operands.b, problem), view_weights(operands.a, problem)
    output = saturated(left.double() @ right.double().mT, out).to(torch_dtype(out))
    reference = Reference(operands)
    assert reference.mismatch(output) is None

    output[0, 0, 0] ^= 1
    assert reference.mismatch(output).kind is VerdictKind.WRONG
