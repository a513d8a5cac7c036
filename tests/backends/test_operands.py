import pytest
import torch

from gemmtune.backends.operands import make_operands, preshuffle
from gemmtune.gemm import DType
from tests.support import shape


@pytest.mark.parametrize("dtype", [DType.FP8, DType.BF16, DType.FP32])
def test_preshuffle_moves_each_element_where_aiter_does(dtype):
    problem = shape(1, 48, 96, dtype)
    weights = make_operands(problem, "cpu").a
    n, k = torch.arange(48)[:, None], torch.arange(96)
    v = 16 // dtype.size_bytes
    offsets = (n // 16) * 16 * 96 + (k // v) * 16 * v + (n % 16) * v + k % v

    shuffled = preshuffle(weights, problem).view(-1, dtype.size_bytes)

    assert torch.equal(shuffled[offsets].flatten(), weights.view(torch.uint8))
