"""These tests show which shapes count as neighbours."""

from dataclasses import replace

import pytest

from gemmtune.gemm import Activation, DType, Layout, Scale
from gemmtune.search.neighbours import neighbour_key
from tests.support import shape

BASE = shape(16, dtype=DType.FP8, out=DType.BF16, bias=True, batch=2)


@pytest.mark.parametrize("change", [{"m": 99}, {"ldb": 256}, {"strides": (0, 0, 5000)}], ids=str)
def test_what_follows_from_the_token_count_leaves_a_shape_a_neighbour(change):
    other = replace(BASE, **change)
    assert other != BASE
    assert len({neighbour_key(other), neighbour_key(BASE)}) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"n": 128},
        {"k": 256},
        {"dtype": DType.BF8},
        {"out_dtype": DType.FP16},
        {"bias": False},
        {"scale": Scale.ROW},
        {"preshuffled": True},
        {"layout": Layout.NN},
        {"lda": 256},
        {"ldd": 256},
        {"batch": 3},
        {"beta": 1.0},
        {"activation": Activation.RELU},
        {"b_dtype": DType.BF8},
        {"bias_type": DType.FP32},
    ],
    ids=lambda change: next(iter(change)),
)
def test_any_other_difference_does_not(change):
    assert neighbour_key(replace(BASE, **change)) != neighbour_key(BASE)
