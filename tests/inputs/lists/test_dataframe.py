import numpy as np
import pandas as pd
import pytest
import torch

from gemmtune.errors import InputError
from gemmtune.gemm import DType, Shape
from gemmtune.inputs.read_options import ReadOptions
from gemmtune.inputs.workload import contents_of_records


def shapes_of(rows):
    return contents_of_records(rows, ReadOptions()).workload(gfx=None).shapes


def test_numpy_scalars_and_torch_dtypes_are_read():
    row = {"M": np.int64(1), "N": np.float32(128), "K": 3.0, "bias": np.True_}
    rows = [row | {"dtype": torch.float16, "outdtype": DType.FP32}]
    assert shapes_of(rows) == (Shape(1, 128, 3, DType.FP16, DType.FP32, bias=True),)


def test_gaps_that_concat_leaves_in_optional_columns_are_defaults():
    old = pd.DataFrame([{"M": 1, "N": 2, "K": 3, "dtype": "torch.bfloat16"}])
    both = pd.concat([old, old.assign(bias=True, outdtype="torch.float32")])
    assert shapes_of(both.to_dict("records")) == (
        Shape(1, 2, 3, DType.BF16, DType.BF16),
        Shape(1, 2, 3, DType.BF16, DType.FP32, bias=True),
    )


def test_bad_records_are_named_by_position():
    with pytest.raises(InputError) as caught:
        shapes_of([{"M": 1, "N": 2, "K": np.nan}, {"M": 1.5, "N": 2, "K": 3}, {"M": 1, "N": 2}])
    assert str(caught.value).splitlines() == [
        "<records>:1: K is empty; expected a positive whole number",
        '<records>:2: M is "1.5"; expected a positive whole number',
        "<records>:3: there is no column K",
    ]
