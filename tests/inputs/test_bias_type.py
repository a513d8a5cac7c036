"""With fp8 inputs and an fp32 output, the bias that the library assumes is bf16."""

from dataclasses import replace

import pytest

from gemmtune.gemm import DType, Scale, Shape
from gemmtune.inputs.logs.bench_command import bench_command
from tests.exports.journals import export, tuned, write_journal
from tests.inputs.sources import command, read, saved

SHAPE = Shape(16, 128, 4096, DType.FP8_FNUZ, DType.FP32, bias=True, scale=Scale.TENSOR)
FIELDS = {
    **{"a_type": "f8_fnuz_r", "b_type": "f8_fnuz_r", "c_type": "f32_r", "d_type": "f32_r"},
    **{"scaleA": 1, "scaleB": 1, "bias_vector": True},
}
SIGNATURE = (
    "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_float_TN,"
    "tn_128_16_4096_ld_4096_4096_128_rw_0_bias_"
)


@pytest.mark.parametrize(
    "source",
    [
        command(**FIELDS, bias_type="bf16_r"),
        command(**FIELDS, bias_type="default"),
        f"{SIGNATURE}BFloat16\n",
        "M,N,K,bias,dtype,outdtype,scaleAB\n16,128,4096,True,float8_e4m3fnuz,float32,True\n",
    ],
)
def test_call_with_that_bias_is_tuned(source):
    assert read(saved(source)).shapes == (SHAPE,)


@pytest.mark.parametrize("source", [command(**FIELDS, bias_type="f32_r"), f"{SIGNATURE}Float\n"])
def test_call_with_an_fp32_bias_is_not_taken_for_it(source):
    assert read(saved(source)).shapes == (replace(SHAPE, bias_type=DType.FP32),)


def test_bench_command_and_override_file_name_it(project):
    assert "--bias_type bf16_r" in bench_command(SHAPE, 7)
    write_journal(project, tuned(SHAPE, 7))
    _, header, values = export(project, "hipblaslt")
    entry = dict(zip(header.split(","), values.split(","), strict=True))
    assert [entry[f"{name}_type"] for name in ("a", "d", "bias")] == [
        "f8_fnuz_r",
        "f32_r",
        "bf16_r",
    ]
