"""hipblaslt-bench commands as people type and paste them."""

from dataclasses import replace
from pathlib import Path

import pytest

from gemmtune.gemm import DType, Layout
from gemmtune.inputs.logs.bench_command import bench_command
from gemmtune.text.decoding import BLOCK_BYTES
from tests.backends.kinds import KINDS
from tests.inputs.sources import command, read, refusal, saved
from tests.support import shape

LOGS = Path(__file__).with_name("samples")
TYPED = "hipblaslt-bench -m 448 -n 24 -k 192 -r bf16_r --transA T --beta 1"
SHAPE = shape(24, 448, 192, beta=1.0)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("bench_backslash_after_program.txt", [shape(24, 448, 192)]),
        (
            "bench_backslash_dropped_beside_whole_call.txt",
            [shape(24, 320, 256), shape(24, 448, 192)],
        ),
        (
            "log_with_beta_one.log",
            [shape(40, 96, 64, DType.FP32, layout=Layout.NN, beta=1.0), shape(24, 320, 256)],
        ),
    ],
)
def test_every_call_of_a_report_is_read(name, shapes):
    workload = read(LOGS / name)
    assert (list(workload.shapes), workload.left_out, workload.notices) == (shapes, (), ())


def test_short_commands_take_the_programs_defaults_and_say_so():
    workload = read(LOGS / "bench_short_commands_with_defaults.txt")
    assert workload.shapes == (
        shape(40, 384, 256),
        shape(48, 192, 64, DType.FP16, layout=Layout.NN),
        shape(8, 96, 320, out=DType.FP32),
    )
    ((left_out,), (notice,)) = workload.left_out, workload.notices
    assert left_out.line == 4 and "f4_r" in left_out.reason
    assert notice.endswith("f16_r and 128; first on line 2")


@pytest.mark.parametrize(
    "text",
    [
        TYPED.replace(" -", " \\\n    -"),
        TYPED.replace(" -", " \\ \r\n\t-") + "\r\n",
        TYPED.replace(" -", " \\\r-"),
        TYPED.replace(" -", "\\\n> -"),
        TYPED.replace(" -", " \\ -"),
        TYPED.replace(" --", "\n--") + "\n",
        TYPED.replace(" 1", " \\\n 1") + " \\\n\nThanks -r f32_r\n",
        TYPED.replace("--", "\u2014").replace(" ", "\xa0"),
        TYPED.replace(" T ", ' "T" ').replace("--beta 1", "--beta='1'"),
        TYPED.replace("-m", "--sizem").replace("-r", "--precision") + " --lda 1 -v -i 9",
        f"$ HIP_VISIBLE_DEVICES=1 ./{TYPED} 2>&1 | grep -m 1 us",
        f"{TYPED}; rm -r out  # --transB T",
        f"Run `{TYPED}` and -k 5",
        "\n" * (BLOCK_BYTES - 50) + TYPED.replace(" -", " \\\n-"),
    ],
    ids=lambda text: text.lstrip(),
)
def test_pasted_command_is_the_command_as_typed(text):
    workload = read(saved(text))
    assert (workload.calls, workload.notices) == ({SHAPE: 1}, ())


def test_commands_that_start_alike_or_end_in_a_backslash_stay_apart():
    text = f"{TYPED}\n{TYPED}\n--transB T \\\n{TYPED} \\\n --bias_vector\n"
    changes = {}, {"layout": Layout.TT}, {"bias": True}
    assert read(saved(text)).calls == {replace(SHAPE, **each): 1 for each in changes}


def test_stride_is_raised_to_a_whole_matrix_unless_any_is_allowed():
    batched = f"{TYPED} --batch_count 2 --stride_a 0"
    assert read(saved(f"{batched}\n{batched} --any_stride\n")).shapes == (
        replace(SHAPE, batch=2),
        replace(SHAPE, batch=2, strides=(0, 24 * 192, 24 * 448)),
    )


def test_torn_line_of_the_library_never_takes_defaults():
    line = command()
    for end in range(line.index("--api") + 2, line.index("--compute_type")):
        assert "1 damaged call" in refusal(saved(line[:end])), line[:end]


def test_torn_end_of_another_line_does_not_join_a_whole_one():
    assert len(read(saved(command() + command()[command().index("--ldb") :])).shapes) == 1


@pytest.mark.parametrize("bad", ["-m $M", "-m 4 --beta nan", "--help"])
def test_command_that_gives_no_gemm_is_refused_with_its_line(bad):
    assert refusal(saved(f"\nhipblaslt-bench {bad}\n")).startswith("untuned.csv:2: ")


def test_our_own_command_for_each_kind_reads_back_as_it():
    text = "\n".join(bench_command(each, 7) for each in KINDS.values())
    assert read(saved(text), gfx="gfx950").shapes == tuple(KINDS.values())
