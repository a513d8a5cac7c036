import socket
from dataclasses import replace
from pathlib import Path

import pytest

from gemmtune.cli.main import main
from gemmtune.gemm import DType, Layout, Scale
from gemmtune.inputs.logs.bench_command import bench_command
from gemmtune.journal import known_faults
from gemmtune.report.shareable import anonymous
from tests.inputs.sources import read, saved
from tests.journal.records import FAULTY, IDENTITY, quarantined
from tests.support import shape


def test_default_that_overreads_is_caught_explained_reproduced_and_remembered(
    project, gpus, clean, tmp_path
):
    each = min(clean.results, key=lambda each: each.flops)
    default = clean.results[each].default.solution
    machine = {"on": gpus(1, overread=default.kernel), "env": {"XDG_STATE_HOME": str(tmp_path)}}
    project.write_shapes(each)

    run = project.tune(**machine)

    (entry,) = project.quarantine()
    assert (entry["kernel"], entry["phase"]) == (default.kernel, "audit")
    assert entry["recurrence"] == "reproduced" and "past the end of B" in entry["explanation"]
    assert "WARNING: the library's DEFAULT" in run.stdout
    assert default.kernel not in project.kernels_in_rows()

    report = project.gemmtune("repro", project.output, entry["id"], **machine).stdout

    first, again = report.split("## Run again")
    assert default.kernel in first and "ended at an unmapped page" in first
    assert f"picks this kernel by default** at {each}" in first
    assert "Reproduced: memory fault" in again and "past the end of B" in again
    assert bench_command(each, entry["solution"]) in again

    project.output = project.output.with_name("another.csv")
    later = project.tune(**machine)

    assert "Avoiding 1 kernel that" in later.stderr and not later.events("fault")
    assert "WARNING: the library's DEFAULT" in later.stdout


def test_another_build_is_refused(capsys):
    entry = quarantined(FAULTY)
    known_faults.remember(replace(IDENTITY, backend="cpu", gfx="cpu"), [entry])

    assert main(["repro", "no-such-id"]) == main(["repro", entry.id]) == 2

    unknown, refusal = capsys.readouterr().err.splitlines()
    assert "no quarantine entry no-such-id" in unknown and "fingerprint: build there" in refusal


@pytest.mark.parametrize(
    "each",
    [
        *(shape(24, 40, 96, layout=layout, lda=104, ldd=48, batch=3) for layout in Layout),
        shape(31, out=DType.FP32, bias=True),
        shape(32, dtype=DType.FP8, out=DType.BF16, scale=Scale.ROW, preshuffled=True),
        shape(32, dtype=DType.FP8_FNUZ, out=DType.FP16, scale=Scale.TENSOR),
    ],
)
def test_bench_command_reads_back_as_the_librarys_own_log_would(each, tmp_path):
    workload = read(saved(bench_command(each, 7), tmp_path / "bench.log"), gfx="gfx950")
    assert workload.shapes == (each,) and "does not know" not in " ".join(workload.notices)


def test_shared_text_names_no_host_and_no_home(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "node.lab.example")
    monkeypatch.setenv("HOME", "/data/ann")
    text = f"node.lab.example node: {Path.home()}/a.so /home/bob/b.so /opt/root/c.so GPU node-2"
    assert anonymous(text) == "HOST HOST: ~/a.so ~/b.so /opt/root/c.so GPU node-2"
