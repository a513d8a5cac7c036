"""The tolerance lets honest rounding through, and nothing else."""

import pytest
import torch

from gemmtune.backends.operands import make_operands, torch_dtype, view_activations, view_weights
from gemmtune.gemm import DType, Scale
from gemmtune.worker.reference import Reference
from tests.support import shape

pytestmark = pytest.mark.parametrize(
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


def product_in_fp32(operands, options=slice(None)):
    """Summed 16 options at a time and in order, as a matrix unit does."""
    problem = operands.shape
    left = view_activations(operands.b, problem).float()[..., options]
    right = view_weights(operands.a, problem).float()[..., options]
    result = sum(a @ b.mT for a, b in zip(left.split(16, 2), right.split(16, 2), strict=True))
    if problem.scale is not Scale.NONE:
        result = result * operands.scale_a * operands.scale_b[:, None]
    if problem.bias:
        result = result + operands.bias.float()
    return result.to(torch_dtype(problem.out_dtype))


def test_sum_in_fp32_passes_until_one_term_is_dropped(problem):
    operands = make_operands(problem, "cpu")
    reference = Reference(operands)
    assert reference.mismatch(product_in_fp32(operands)) is None
    assert "wrong" in reference.mismatch(product_in_fp32(operands, slice(-1)))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 100.0])
def test_one_bad_element_fails(problem, value):
    operands = make_operands(problem, "cpu")
    output = product_in_fp32(operands)
    output[-1, -1, -1] = value
    assert Reference(operands).mismatch(output).startswith(f"1 of {output.numel()} elements")


@pytest.mark.parametrize("row", [0, -1])
def test_an_output_that_passed_at_another_token_count_hides_no_bad_element(problem, row):
    operands = make_operands(problem.with_m(12), "cpu")
    reference, output = Reference(operands), product_in_fp32(operands)
    for m in (8, 12, 4, 8):
        spoiled = output[:, :m].clone()
        spoiled[0, row, 0] = 100
        for _ in range(2):
            assert reference.first_rows(m).mismatch(spoiled).startswith(f"1 of {spoiled.numel()} ")
            assert reference.first_rows(m).mismatch(output[:, :m]) is None
