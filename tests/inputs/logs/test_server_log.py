"""What aiter and rocBLAS write into a server's output."""

import json
from pathlib import Path

import pytest

from gemmtune.gemm import DType, Scale
from tests.inputs.sources import command, read, refusal, saved
from tests.support import shape

LOGS = Path(__file__).with_name("samples")
AITER = (LOGS / "aiter_server_log_untuned_shapes.log").read_text()
ROCBLAS = (LOGS / "rocblas_bench_only.log").read_text()
MISSED = (shape(24, 96, 768), shape(40, 64, 768, out=DType.FP32), shape(8, 320, 256, bias=True))


@pytest.mark.parametrize(
    "text",
    [
        AITER,
        AITER.replace("\n", "\x1b[0m\r\n").encode("utf-16"),
        AITER.replace("\n", ""),
        "".join(json.dumps({"log": line + "\n"}) + "\n" for line in AITER.splitlines()),
    ],
    ids=["plain", "windows", "one line", "container"],
)
def test_aiters_misses_are_read_unswapped_and_another_tuners_are_named(text):
    workload = read(saved(text))
    assert (workload.shapes, workload.calls, workload.notices) == (MISSED, {}, ())
    (item,) = workload.left_out
    assert item.description == "M=24 N=512 K=768" and "aiter's block-scale tuner" in item.reason


def test_hit_gives_the_size_that_was_asked_for_and_not_its_row():
    hit = (
        "shape is M:5, N:96, K:768 dtype='torch.float8_e4m3fnuz' otype='torch.bfloat16' "
        "bias=False, scaleAB=True, bpreshuffle=True found padded_M: 16, N:96, K:768 is tuned on "
        "cu_num = 304 in /tmp/a8w8/mine.csv, libtype is hipblaslt, kernel name is \n"
    )
    expected = shape(5, 96, 768, DType.FP8_FNUZ, DType.BF16, scale=Scale.ROW, preshuffled=True)
    assert read(saved(hit), scale=Scale.ROW).shapes == (expected,)


def test_older_aiters_miss_is_bf16_with_a_notice():
    line = "shape is M:5, N:96, K:768, not found tuned config in /a/bf16_tuned_gemm.csv, will\n"
    workload = read(saved(line))
    assert workload.shapes == (shape(5, 96, 768),) and "logs no types" in workload.notices[0]


def test_torn_line_of_aiters_is_counted_and_never_guessed_at():
    _, whole, *_, other = AITER.splitlines()
    torn = [whole[: whole.index("bias")], other[: other.index("a8w8") + 2]]
    workload = read(saved("\n".join([whole, *torn])))
    assert workload.shapes == MISSED[:1] and not workload.left_out
    assert "skipped 2 damaged lines of aiter's, first at untuned.csv:2" in workload.notices[0]


def test_one_log_may_have_all_three_programs_lines():
    workload = read(saved(ROCBLAS * 2 + AITER + command()))
    assert set(workload.shapes) == {*MISSED, shape(16, 128, 4096)}
    assert workload.left_out[0].line == 8
    assert workload.notices == (
        "untuned.csv: skipped 2 rocBLAS calls, which gemmtune does not tune",
    )


def test_log_of_rocblas_alone_is_refused_as_that():
    assert "has only 1 rocBLAS call, which gemmtune does not tune" in refusal(saved(ROCBLAS))
