import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import pytest

from gemmtune.gemm import Activation, DType, Layout, Scale, Shape
from gemmtune.inputs import shape_collector
from gemmtune.inputs.logs import server_log
from gemmtune.inputs.read_options import ReadOptions
from gemmtune.inputs.workload import describe_workload, read_contents
from gemmtune.text.decoding import BLOCK_BYTES
from tests.inputs.logs.logged_shapes import SHAPES
from tests.inputs.sources import REPOSITORY, command, read, refusal, saved, summary
from tests.standin.build import StandinUnavailable, ensure_built

SHAPE = Shape(16, 128, 4096, DType.BF16, DType.BF16)
FP8 = {"a_type": "f8_fnuz_r", "b_type": "f8_fnuz_r"}
INT8 = {"a_type": "i8_r", "b_type": "i8_r"}
STRIDES = {"stride_a": 128 * 4096, "stride_b": 16 * 4096, "stride_c": 2048, "stride_d": 2048}
NOISE = "INFO 08-14 10:00:00 [loggers.py:122] Avg prompt throughput: 1.5 tokens/s\n"

both_masks = pytest.mark.parametrize("line", [command, summary])


@both_masks
@pytest.mark.parametrize(
    ("fields", "changes"),
    [
        ({}, {}),
        ({"alpha": 0.5, "stride_a": 7}, {}),
        ({"bias_vector": True, "bias_type": "bf16_r"}, {"bias": True}),
        ({"transA": "N", "lda": 136}, {"layout": Layout.NN, "lda": 136}),
        ({"batch_count": 4, **STRIDES}, {"batch": 4}),
        ({**FP8, "scaleA": True, "scaleB": True}, {"dtype": DType.FP8_FNUZ, "scale": Scale.TENSOR}),
        ({**FP8, "scaleA": 2, "scaleB": 2}, {"dtype": DType.FP8_FNUZ, "scale": Scale.ROW}),
        ({"swizzleA": True}, {"preshuffled": True}),
        ({"beta": "-0.500000"}, {"beta": -0.5}),
        ({"activation_type": "swish"}, {"activation": Activation.SILU}),
        ({"bias_vector": True}, {"bias": True, "bias_type": DType.FP32}),
        ({"batch_count": 4, **STRIDES, "stride_a": 0}, {"batch": 4, "strides": (0, 65536, 2048)}),
        ({**FP8, "b_type": "bf8_fnuz_r"}, {"dtype": DType.FP8_FNUZ, "b_dtype": DType.BF8_FNUZ}),
        ({**INT8, "compute_type": "i32_r"}, {"dtype": DType.INT8}),
    ],
)
def test_call_gives_its_shape_with_m_and_n_swapped(line, fields, changes):
    workload = read(saved(line(**fields)))
    assert workload.calls == {replace(SHAPE, **changes): 1} and not workload.notices


@both_masks
@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"a_type": "f64_r", "b_type": "f64_r"}, "float64"),
        (INT8, "the compute type f32_r"),
        ({**INT8, "compute_type": "i32_r", "activation_type": "gelu"}, "int8 with gelu"),
        ({"a_type": "f16_r"}, "inputs of two types"),
        ({"compute_type": "xf32_r"}, "the compute type xf32_r"),
        ({"scaleA": 3, "scaleB": 3}, "block scales"),
        ({"scaleA": 1}, "unlike scales"),
        ({"scaleD": True}, "a scale on D"),
        ({"beta": "1e30"}, "beta = 1e+30"),
        ({"activation_type": "clamp"}, "a fused clamp"),
        ({"activation_type": "gelu", "use_e": True}, "an auxiliary output"),
        ({"gradient": True}, "gradient"),
        ({"grouped_gemm": True}, "grouped GEMM"),
        ({"c_type": "f32_r"}, "a C unlike D"),
        ({"ldc": 256}, "a C unlike D"),
        ({"batch_count": 4, **STRIDES, "stride_c": 64, "stride_d": 64}, "outputs overlap"),
        ({"n": 0}, "an empty product"),
    ],
)
def test_call_beyond_us_is_left_out_with_its_first_line_and_count(line, fields, reason):
    workload = read(saved(NOISE + line(**fields) * 3))
    (item,) = workload.left_out
    assert not workload.shapes and (item.line, item.calls) == (2, 3) and reason in item.reason


def test_calls_are_summed_over_processes_and_files_but_not_over_masks():
    first = saved(command() * 5 + summary(2) + summary(3), "first.log")
    listed = saved("M,N,K,dtype\n16,128,4096,bf16\n1,2,3,bf16\n")
    workload = read(first, listed, saved(summary(10), "second.log"))
    assert workload.calls == {SHAPE: 15} and len(workload.shapes) == 2


@both_masks
@pytest.mark.parametrize(
    "wrap",
    [
        lambda line: f"\x1b[1;36m(Worker pid=41)\x1b[0;0m {line.rstrip()}\x1b[0m\r\n".encode(),
        lambda line: b"Loading:  50%|\xe2\x96\x88 \xff\0\r" + line.encode(),
        lambda line: json.dumps({"log": line, "time": "10:00"}).encode() + b"\n",
        lambda line: (NOISE + line).encode("utf-16-le"),
        lambda line: line.rstrip("\n").encode(),
    ],
)
def test_calls_are_found_among_other_output(line, wrap):
    workload = read(saved(wrap(line()) * 2))
    assert workload.calls == {SHAPE: 2} and not workload.notices


@both_masks
def test_torn_call_is_skipped_with_a_notice_unless_it_is_all_there_is(line):
    workload = read(saved(line() + line()[:150]))
    assert workload.calls == {SHAPE: 1}
    assert "skipped 1 damaged call, first at untuned.csv:2: it has no" in workload.notices[0]
    assert "untuned.csv:1: it has no" in refusal(saved(line()[:150]))


def test_counts_are_said_to_lack_graph_replays_once_and_only_where_there_are_some():
    log = saved(command(a_type="f8_r", b_type="f8_r"), "server.log")
    contents = read_contents([log], ReadOptions())
    for remarks in (
        describe_workload(contents.workload("gfx942")),
        contents.remarks_on_any_gpu() + contents.remarks_on_gpu("gfx942"),
    ):
        assert len(remarks) == 2 and sum("underweigh decoding" in each for each in remarks) == 1
    assert describe_workload(read(saved("M,N,K,dtype\n1,2,3,bf16\n"))) == []


def test_field_of_a_later_library_gets_a_notice():
    assert read(saved(command(warp=9, idle=0))).notices[0].endswith("does not know: warp")


def test_long_log_is_streamed_and_its_first_call_may_come_late():
    lines = 2 * BLOCK_BYTES // len(NOISE)
    path = saved(NOISE * lines + command(gradient=True) + command() * 60_000)
    tracemalloc.start()
    workload = read(path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert workload.calls == {SHAPE: 60_000} and workload.left_out[0].line == lines + 1
    assert peak_bytes < path.stat().st_size / 2


def test_output_with_no_call_names_the_variable_that_logs_them(monkeypatch):
    assert "HIPBLASLT_LOG_MASK" in refusal(saved(NOISE))
    monkeypatch.setattr(server_log, "MAX_CHARACTERS_BEFORE_A_CALL", BLOCK_BYTES)
    assert "found no GEMM" in refusal(saved(NOISE * 50_000 + command()))


def test_too_many_distinct_shapes_are_refused(monkeypatch):
    monkeypatch.setattr(shape_collector, "MAX_DISTINCT", 3)
    path = saved("".join(command(n=n) for n in range(1, 5)))
    assert refusal(path) == "untuned.csv: goes past the limit of 3 distinct shapes"


@pytest.mark.parametrize("mask", ["32", "64"])
def test_log_of_the_real_library_reads_back(mask, tmp_path, monkeypatch):
    try:
        ensure_built()
    except StandinUnavailable as reason:
        pytest.skip(str(reason))
    monkeypatch.setenv("HIPBLASLT_LOG_MASK", mask)
    monkeypatch.setenv("HIPBLASLT_LOG_FILE", str(tmp_path / "real.log"))
    standin = [sys.executable, "-m", "tests.standin", "--state", tmp_path / "state", "--"]
    program = [sys.executable, "-m", "tests.inputs.logs.logged_shapes"]
    subprocess.run([*standin, *program], cwd=REPOSITORY, check=True, timeout=300)
    workload = read(tmp_path / "real.log", gfx="gfx1201")
    notice = f"{tmp_path / 'real.log'}: f8_r is read as float8_e4m3fn, the fp8 of gfx1201"
    assert (workload.left_out, workload.notices) == ((), (notice,))
    assert workload.calls == dict.fromkeys(SHAPES, 2)
