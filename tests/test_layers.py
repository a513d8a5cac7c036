"""A layer is a call with its token count left open."""

import pytest

from gemmtune.gemm import Layout
from gemmtune.layers import Layer, token_count
from tests.backends.kinds import KINDS
from tests.support import shape


def test_a_forward_pass_counts_tokens_in_m_and_a_weight_gradient_in_k():
    assert Layer.of(shape(8, 64, 128, bias=True)).at(33) == shape(33, 64, 128, bias=True)
    gradient = shape(64, 128, 8, layout=Layout.NT)
    assert token_count(gradient) == 8
    assert Layer.of(gradient).at(33) == shape(64, 128, 33, layout=Layout.NT)
    assert str(Layer.of(gradient)) == "M=64 N=128 bfloat16->bfloat16 NT"


@pytest.mark.parametrize("call", KINDS.values(), ids=KINDS)
def test_every_kind_of_call_is_its_layer_at_its_token_count(call):
    assert Layer.of(call).at(token_count(call)) == call
