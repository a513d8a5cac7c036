"""Most of MI300's fp8 kernels need M to be a multiple of 8, and aiter pads any M to a row."""

import json
import sys

import pytest

from gemmtune.gemm import DType, Scale
from gemmtune.journal.records import Rejected
from tests.standin.build import StandinUnavailable, ensure_tables
from tests.standin.tables.archive import DENSE_GFX942
from tests.support import shape

N, K, SIZES = 128, 512, (1, 31, 32, 200, 1024)
SHAPES = [shape(m, N, K, DType.FP8_FNUZ, DType.BF16, scale=Scale.TENSOR) for m in SIZES]


@pytest.fixture(params=["generated", "dense"])
def mi308x(request, gpus):
    if request.param == "generated":
        return gpus(1, "--cus", 80, arch="gfx942")
    try:
        ensure_tables("gfx942", given=DENSE_GFX942)
    except StandinUnavailable as reason:
        pytest.skip(str(reason))
    return gpus(1, "--cus", 80, "--tables", DENSE_GFX942, arch="gfx942")


@pytest.mark.parametrize("options", [(), ("--no-audit",)], ids=["audit", "no-audit"])
def test_every_fp8_shape_gets_a_row_that_is_supported_wherever_aiter_sends_it(
    project, mi308x, options
):
    project.write_shapes(*SHAPES)

    run = project.tune("--scale", "tensor", *options, on=mi308x)

    assert sorted(int(row["M"]) for row in project.rows()) == list(SIZES)
    assert not project.journal(Rejected) and not project.state().quarantine
    assert "DEFAULT" not in run.stdout and not run.events("defect")
    assert len(run.events("start")) == 1

    rows = [f"{row['M']}:{row['solidx']}" for row in project.rows()]
    faster = {row.shape.m: row for row in project.state().row_results() if row.exact_size}
    exact = {m: f"{m}:{row.exact_size.solution.index}" for m, row in faster.items()}
    program = sys.executable, "-m", "tests.worker.unsupported_sizes", N, K, *rows, *exact.values()
    refused = json.loads(project.spawn(*program, on=mi308x).finish(0).stdout)
    assert {row: refused[row] for row in rows} == {row: [] for row in rows}

    assert exact, "no kernel of these shapes has the trait"
    override = (project.output.parent / "tuned.csv.exports/hipblaslt_override.txt").read_text()
    entries = [line.split(",") for line in override.splitlines()[2::2]]
    for m, row in faster.items():
        assert refused[exact[m]] and m not in refused[exact[m]]
        assert row.exact_size.time_us < row.time_us
        assert exact[m] in {f"{cells[5]}:{cells[34]}" for cells in entries}
