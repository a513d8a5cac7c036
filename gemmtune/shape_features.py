"""What a shape asks of a file format. A format lists what it can hold, and leaves out the rest."""

from collections.abc import Container
from dataclasses import MISSING, fields
from itertools import compress
from operator import attrgetter, ne

from gemmtune.gemm import DType, Shape

Feature = str | DType  # an element type, or the name of an optional field of Shape

PADDING = ("lda", "ldb", "ldd")
# What aiter's columns can say, in its lists of shapes and in its tuned tables.
AITER_FEATURES = {
    *("bias", "scale", "preshuffled"),
    *(DType.BF16, DType.FP16, DType.FP32, DType.FP8, DType.FP8_FNUZ),
}
_DEFAULTS = {each.name: each.default for each in fields(Shape) if each.default is not MISSING}
_OPTIONAL_FIELDS_OF, _PLAIN = attrgetter(*_DEFAULTS), tuple(_DEFAULTS.values())
_WORDS: dict[Feature, str] = dict.fromkeys(PADDING, "padded leading dimensions")
_WORDS |= {
    "preshuffled": "preshuffled weights",
    "batch": "a batch",
    "beta": "a beta",
    "activation": "a fused activation",
    "b_dtype": "inputs of two types",
    "bias_type": "a bias of another type",
    "strides": "batch strides",
}


def lacking(shape: Shape, held: Container[object]) -> list[Feature]:
    used: list[Feature] = []
    if (values := _OPTIONAL_FIELDS_OF(shape)) != _PLAIN:
        used += compress(_DEFAULTS, map(ne, values, _PLAIN))
    return [feature for feature in (*used, shape.dtype, shape.out_dtype) if feature not in held]


def describe_features(shape: Shape, features: list[Feature]) -> list[str]:
    words = _WORDS | {"layout": f"the {shape.layout.value} layout"}
    names = (each.value if isinstance(each, DType) else words.get(each, each) for each in features)
    return list(dict.fromkeys(names))
