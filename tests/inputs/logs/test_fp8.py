"""A log's f8_r is the fp8 of the GPU that tunes it."""

import re
import sys
import tempfile
from pathlib import Path

import pandas
import pytest

from gemmtune.cli.main import main
from gemmtune.gemm import DType, Identity, Scale, Shape
from tests.exports.journals import tuned, write_journal
from tests.inputs.sources import command, read, saved

LOGS = Path(__file__).with_name("samples")
MI300_LOG = LOGS / "mi300_fnuz_calls_logged_as_f8_r.log"
OCP, FNUZ = DType.FP8, DType.FP8_FNUZ
F8 = {"a_type": "f8_r", "b_type": "f8_r"}

_API_SCRIPT = """
import sys, gemmtune
gemmtune.tune(sys.argv[1], "tuned/tuned.csv", backend="hipblaslt").to_pickle("table.pickle")
"""


def logged_shapes(fp8):
    return (
        Shape(24, 320, 256, fp8, DType.BF16, scale=Scale.TENSOR),
        Shape(24, 256, 640, fp8, DType.BF16, scale=Scale.ROW),
    )


@pytest.mark.parametrize("log", [MI300_LOG, LOGS / "fp8_scales_as_letters_late_2024.log"])
@pytest.mark.parametrize(
    ("gfx", "given", "fp8"),
    [
        *((gfx, None, FNUZ) for gfx in ("gfx941", "gfx942")),
        *((gfx, None, OCP) for gfx in ("gfx950", "gfx1201", "sm_90")),
        ("gfx942", OCP, FNUZ),
        ("cpu", FNUZ, FNUZ),
        (None, FNUZ, FNUZ),
        (None, OCP, OCP),
    ],
)
def test_the_gpu_settles_the_type_and_without_one_the_user_does(log, gfx, given, fp8):
    workload = read(log, gfx=gfx, in_dtype=given)
    assert workload.calls == dict.fromkeys(logged_shapes(fp8), 1) and not workload.left_out
    assert not re.search("ambiguous|not apply", " ".join(workload.notices))


@pytest.mark.parametrize("gfx", [None, "cpu"])
def test_with_no_gpu_to_ask_it_is_said_to_be_ambiguous(gfx):
    (notice,) = read(MI300_LOG, gfx=gfx).notices
    assert "ambiguous" in notice and "--indtype float8_e4m3fnuz" in notice


def test_shapes_command_asks_for_indtype_and_obeys_it(capsys):
    assert main(["shapes", str(MI300_LOG)]) == 0
    assert "f8_r is ambiguous" in capsys.readouterr().err
    assert main(["shapes", str(MI300_LOG), "--indtype", "float8_e4m3fnuz"]) == 0
    out, err = capsys.readouterr()
    assert "24,320,256,False,torch.float8_e4m3fnuz,torch.bfloat16,True" in out
    assert "indtype" not in err


def test_two_spellings_are_one_shape_only_where_they_mean_one_type():
    log = saved(command(**F8) * 2 + command(a_type="f8_fnuz_r", b_type="f8_fnuz_r"))

    def calls(gfx):
        return {shape.dtype: count for shape, count in read(log, gfx=gfx).calls.items()}

    assert (calls("gfx942"), calls("gfx950")) == ({FNUZ: 3}, {OCP: 2, FNUZ: 1})


@pytest.mark.parametrize(
    ("gfx", "types"),
    [("gfx942", (DType.BF8_FNUZ, DType.FP8_FNUZ)), ("gfx950", (DType.BF8, DType.FP8))],
)
def test_bf8_is_the_gpus_own_and_any_fp8_in_indtype_settles_it(gfx, types):
    log = saved(command(a_type="bf8_r", b_type="f8_r"))
    (found,) = read(log, gfx=gfx).shapes
    assert (found.dtype, found.b_dtype) == types
    assert read(log, in_dtype=found.dtype).shapes == (found,)


@pytest.mark.parametrize(("backend", "gfx"), [("hipblaslt", "gfx942"), ("cpu", "cpu")])
def test_export_reads_a_log_as_the_run_did(project, capsys, backend, gfx):
    identity = Identity(backend, "model", gfx, 304, "1.0.0", "build")
    write_journal(project, tuned(logged_shapes(FNUZ)[0], 7), identity=identity)
    to = ("--format", "tunableop", "--to", "results.csv")
    assert main(["export", str(project.output), *to, "--log", str(MI300_LOG)]) == 0
    out = capsys.readouterr().out
    assert "covers 1 of 2 counted calls" in out and "underweigh decoding" in out


def first_picks(project, machine, gfx):
    """What the real library chooses and logs, given the run's override file."""
    override = f"{project.output}.exports/hipblaslt_override.txt"
    env = {"HIPBLASLT_TUNING_OVERRIDE_FILE": override, "HIPBLASLT_LOG_MASK": "32"}
    program = (sys.executable, "-m", "tests.consumers.override.first_picks", MI300_LOG, gfx)
    return project.spawn(*program, on=machine, env=env).finish(0)


def assert_library_obeys(project, machine, gfx, fp8):
    rows = project.state().results
    assert set(rows) == set(logged_shapes(fp8)) and not project.state().failures
    assert any(row.solution != row.default.solution for row in rows.values())
    served = first_picks(project, machine, gfx)
    assert set(served.stdout.splitlines()) == {f"{s}: {rows[s].solution.index}" for s in rows}
    assert served.stderr.count("--a_type f8_r") == 2


def test_mi300s_log_tunes_on_gfx950_and_the_library_obeys_the_override_file(project, gpus):
    project.input, machine = MI300_LOG, gpus(1, arch="gfx950")
    run = project.tune("-v", on=machine)
    assert "f8_r is read as float8_e4m3fn, the fp8 of gfx950" in run.stderr
    assert "ambiguous" not in run.stderr and "covers 2 of 2 counted calls" in run.stdout
    assert_library_obeys(project, machine, "gfx950", OCP)


def test_it_tunes_on_gfx942_through_the_api_and_the_library_obeys_too(project, gpus):
    machine = gpus(1, "--cus", 80, arch="gfx942")
    project.spawn(sys.executable, "-c", _API_SCRIPT, MI300_LOG, on=machine).finish(0)
    table = pandas.read_pickle(project.folder / "table.pickle")
    assert (
        list(zip(table.dtype, table.status, strict=True))
        == [("torch.float8_e4m3fnuz", "tuned")] * 2
    )
    assert {row["dtype"] for row in project.rows()} == {"torch.float8_e4m3fnuz"}
    assert_library_obeys(project, machine, "gfx942", FNUZ)


def test_on_a_cluster_its_workers_gpu_settles_the_type(project, gpus):
    project.input = MI300_LOG
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short_path:
        machine = gpus(1, "--cus", 80, arch="gfx942")
        project.tune("--ray", "local", "--no-audit", on=machine, env={"RAY_TMPDIR": short_path})
    rows = project.state().row_results()
    assert {row.shape for row in rows} == set(logged_shapes(FNUZ))
    assert all(row.device.node for row in rows)
