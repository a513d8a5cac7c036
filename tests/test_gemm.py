"""A shape has one spelling, and refuses what no GEMM can be."""

import inspect
from dataclasses import fields, replace

import pytest

from gemmtune.gemm import DType, Scale, Shape
from tests.backends.kinds import KINDS
from tests.support import shape


def test_constructor_takes_every_field_in_order():
    assert list(inspect.signature(Shape).parameters) == [each.name for each in fields(Shape)]


@pytest.mark.parametrize(
    ("plain", "spelt_out"),
    [
        ({}, {"b_dtype": DType.BF16, "bias_type": DType.FP32, "strides": (1, 2, 3), "lda": 128}),
        ({"bias": True}, {"bias_type": DType.BF16}),
        ({"batch": 2}, {"strides": (64 * 128, 8 * 128, 8 * 64)}),
    ],
)
def test_default_that_is_spelt_out_gives_an_equal_shape(plain, spelt_out):
    assert shape(8, **plain, **spelt_out) == shape(8, **plain)


@pytest.mark.parametrize(
    "bad",
    [
        {"beta": float("nan")},
        {"batch": 2, "strides": (0, 0, 511)},
        {"batch": 3, "ldd": 128, "strides": (0, 0, 64)},
        {"batch": 2, "strides": (-1, 0, 512)},
    ],
)
def test_impossible_shape_is_refused(bad):
    with pytest.raises(ValueError, match="expected"):
        shape(8, **bad)


def test_each_kind_has_a_name_of_its_own_and_keeps_it_at_another_size():
    assert len(set(map(str, KINDS.values()))) == len(KINDS)
    assert all(each.with_m(5) == replace(each, m=5) for each in KINDS.values())


def test_tf32_output_is_float32():
    assert shape(8, dtype=DType.TF32).out_dtype is DType.FP32


@pytest.mark.parametrize(
    ("mix", "words"),
    [
        ({"dtype": DType.INT8, "out": DType.BF16, "scale": Scale.ROW}, "int8 with scales"),
        ({"dtype": DType.INT8, "beta": 0.5}, "int8 with beta = 0.5"),
        ({"dtype": DType.INT32}, "int32 inputs"),
        ({"out": DType.INT8}, "an output of int8 from bfloat16"),
        ({"bias": True, "bias_type": DType.INT32}, "a bias of int32 on bfloat16"),
    ],
)
def test_mix_that_no_kernel_has_is_named(mix, words):
    assert shape(8, **mix).unsupported_mixes == [words]
