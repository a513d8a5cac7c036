import pytest

from gemmtune.gemm import DType, Layout, Scale, Shape
from tests.inputs.sources import read, refusal, saved, summary

BF16, FP16, FP32 = DType.BF16, DType.FP16, DType.FP32
ROW = "GemmTunableOp_BFloat16_TN,tn_128_16_64_ld_64_64_128"
SHAPE = Shape(16, 128, 64, BF16, BF16)
SCALED = "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_BFloat16_TN,tn_128_16_64"
RESULTS = f"Validator,PT_VERSION,2.9.1\n{ROW},Gemm_Rocblas_-9,0.01\n"


@pytest.mark.parametrize(
    ("row", "shape"),
    [
        (ROW, SHAPE),
        (ROW.replace("BFloat16", "tf32"), Shape(16, 128, 64, DType.TF32, FP32)),
        (
            SCALED.replace("e4m3", "e5m2", 1) + "_ld_64_64_128_rw_0_bias_Half",
            Shape(
                16,
                128,
                64,
                DType.FP8_FNUZ,
                BF16,
                True,
                Scale.TENSOR,
                b_dtype=DType.BF8_FNUZ,
                bias_type=FP16,
            ),
        ),
        (f"{ROW},BLAS_PARAMS: {summary()}", SHAPE),
        ("GemmTunableOp_Half_TN,tn_128_16_64,Default,inf", Shape(16, 128, 64, FP16, FP16)),
        (ROW.replace("Gemm", "GemmAndBias"), Shape(16, 128, 64, BF16, BF16, bias=True)),
        (
            "GemmStridedBatchedTunableOp_float_NT,nt_8_4_2_B_3_ld_24_5_9",
            Shape(4, 8, 2, FP32, FP32, layout=Layout.NT, lda=24, ldb=5, ldd=9, batch=3),
        ),
        (
            f"{SCALED}_ld_320_64_128_rw_0_bias_None",
            Shape(16, 128, 64, DType.FP8_FNUZ, BF16, scale=Scale.TENSOR, lda=320),
        ),
        (
            f"{SCALED}_ld_64_64_128_rw_1_bias_BFloat16",
            Shape(16, 128, 64, DType.FP8_FNUZ, BF16, bias=True, scale=Scale.ROW),
        ),
    ],
)
def test_signature_gives_its_shape_with_m_and_n_swapped(row, shape):
    workload = read(saved(row))
    assert workload.shapes == (shape,) and not workload.calls


def test_lone_column_with_too_small_a_leading_dimension_is_packed_with_a_notice():
    workload = read(saved("GemmTunableOp_float_TN,tn_64_1_1_ld_1_1_1"))
    assert workload.shapes == (Shape(1, 64, 1, FP32, FP32),)
    assert "another key" in workload.notices[0]


def test_lone_column_keeps_a_large_leading_dimension_because_it_is_in_the_key():
    assert read(saved("GemmTunableOp_float_TN,tn_8_1_4_ld_4_12_8")).shapes[0].ldb == 12


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (ROW.replace("BFloat16", "double"), "float64"),
        (ROW.replace("BFloat16", "c10::complex<float>"), "complex64"),
        (SCALED.replace("Float8_e4m3fnuz", "Half", 1), "inputs of two types"),
        (ROW.replace("ld_64", "ld_0"), "leading dimension below"),
        (ROW.replace("Gemm", "GroupedGemm"), "does not know this operation"),
    ],
)
def test_row_beyond_us_is_left_out_with_the_reason(row, reason):
    workload = read(saved(f"{RESULTS}{row}\n"))
    (item,) = workload.left_out
    assert workload.shapes == (SHAPE,) and item.line == 3 and reason in item.reason


@pytest.mark.parametrize(
    "content",
    [
        RESULTS.encode("utf-16"),
        RESULTS.replace("\n", "\r\n").encode("utf-8-sig"),
        RESULTS.replace(",", " ; "),
        f"My results\n\n# {ROW}0\n{RESULTS}",
        '0,"' + ROW.replace(",", '","') + '"',
        RESULTS.rstrip() + ROW + ",Default,1",
    ],
)
def test_file_as_people_save_it_gives_the_same_shapes(content):
    assert read(saved(content)).shapes == (SHAPE,)


def test_bad_rows_are_reported_together():
    rows = [ROW[:-4], ROW.replace("tn_", "nn_"), ROW[:25], "16,128,64"]
    lines = refusal(saved(RESULTS + "\n".join(rows))).splitlines()
    assert [line.split(":")[1] for line in lines] == ["3", "4", "5", "6"]
