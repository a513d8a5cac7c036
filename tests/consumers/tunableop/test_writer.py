from dataclasses import replace

import pytest

from gemmtune.gemm import DType, Layout, Scale
from gemmtune.inputs.read_options import ReadOptions
from gemmtune.inputs.workload import read_workload
from tests.exports.journals import MIB, TORCH, export, small_pick, solution, tuned, write_journal
from tests.journal.records import IDENTITY, quarantined
from tests.support import shape

FP8 = {"dtype": DType.FP8_FNUZ, "out": DType.BF16}
SIGNATURES = {
    shape(1, 8192, 4096): "GemmTunableOp_BFloat16_TN,tn_8192_1_4096_ld_4096_4096_8192",
    shape(8, bias=True, lda=192): "GemmAndBiasTunableOp_BFloat16_TN,tn_64_8_128_ld_192_128_64",
    shape(8, dtype=DType.FP16, layout=Layout.NT, batch=3): (
        "GemmStridedBatchedTunableOp_Half_NT,nt_64_8_128_B_3_ld_64_8_64"
    ),
    shape(8, scale=Scale.ROW, bias=True, **FP8): (
        "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_BFloat16_TN,"
        "tn_64_8_128_ld_128_128_64_rw_1_bias_BFloat16"
    ),
}


def test_every_device_gets_a_copy_that_reads_back_to_the_same_shapes(project, capsys):
    write_journal(project, *(tuned(each, 7) for each in SIGNATURES))
    lines = export(project, "tunableop")
    assert lines[:2] == ["Validator,PT_VERSION,2.9.1", "Validator,HIP_VERSION,700"]
    assert set(lines[2:]) == {f"{key},Gemm_Hipblaslt_7,0.004" for key in SIGNATURES.values()}
    assert set(read_workload([project.folder / "export7.csv"], ReadOptions()).shapes) == {
        *SIGNATURES
    }
    assert f"PYTORCH_TUNABLEOP_FILENAME={project.folder}/export.csv" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("version", "row"),
    [
        ("2.5.1", "tn_64_8_128,Gemm_Hipblaslt_TN_3,"),
        ("2.6.0", "tn_64_8_128,Gemm_Hipblaslt_TN_2,"),
        ("2.10.0a0+git", "tn_64_8_128_ld_128_128_64,Gemm_Hipblaslt_2,"),
    ],
)
def test_each_release_gets_its_spelling_and_a_pick_below_its_workspace(project, version, row):
    picks = {"workspace_bytes": 76 * MIB, "small_workspace": (small_pick(2, 32), small_pick(3, 31))}
    write_journal(project, tuned(shape(8), 1, torch=replace(TORCH, version=version), **picks))
    assert row in export(project, "tunableop")[2]


def test_shapes_that_it_cannot_hold_are_listed_with_the_reason(project, capsys):
    hungry = {"workspace_bytes": 100 * MIB, "small_workspace": (small_pick(2, 0),)}
    write_journal(
        project,
        tuned(shape(1), 1, **hungry),
        tuned(shape(2, out=DType.FP32), 1),
        tuned(shape(16, preshuffled=True), 1),
        quarantined(solution(2)),
    )
    assert len(export(project, "tunableop")) == 2
    said = capsys.readouterr().out
    assert all(why in said for why in ("than 76 MiB", "bypasses TunableOp", "preshuffled weights"))


def test_fp8_to_fp32_is_keyed_by_the_bias_type_that_was_tuned(project):
    biased = shape(8, dtype=DType.FP8, out=DType.FP32, scale=Scale.TENSOR, bias=True)
    write_journal(project, tuned(biased, 7))
    assert (
        "_float_TN,tn_64_8_128_ld_128_128_64_rw_0_bias_BFloat16," in export(project, "tunableop")[2]
    )


def test_on_cuda_every_row_says_default(project):
    row = tuned(shape(1), 1, workspace_bytes=100 * MIB)
    write_journal(project, row, identity=replace(IDENTITY, backend="cublaslt"))
    assert export(project, "tunableop")[2].endswith(",Default,0.004")


def test_without_validators_it_says_why_and_writes_nothing(project, capsys):
    write_journal(project, tuned(shape(1), 1, torch=None))
    assert export(project, "tunableop", status=2) is None
    assert "without --library" in capsys.readouterr().err


def test_fewer_devices_leave_no_stale_copy_and_a_name_needs_an_extension(project):
    write_journal(project, tuned(shape(1), 1))
    export(project, "tunableop", "--devices", 10)
    write_journal(project, tuned(shape(1), 2))
    export(project, "tunableop", "--devices", 1)
    assert "Hipblaslt_2" in (project.folder / "export9.csv").read_text()
    export(project, "tunableop", to="bare", status=2)
