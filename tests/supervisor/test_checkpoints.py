"""However a run ends, the same command goes on from there."""

import os
import resource
import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from gemmtune.ipc.messages import LowerBoundsFound
from gemmtune.journal.files import RunFiles
from gemmtune.journal.records import Pick, Screened, SearchSummary, Started, Tuned
from gemmtune.journal.store import open_journal
from gemmtune.search.lower_bounds import LowerBounds, greatest_bounds_us
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.plan import Plan
from gemmtune.supervisor.scheduling.backlog import Backlog
from tests.journal.records import GOOD, GPU, IDENTITY
from tests.real_aiter.shared import loaded_by_aiter
from tests.supervisor.scripted import next_goal
from tests.support import shape, wait_until


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def fill_disk(project):
    """Leaves a run no room to write. Room returns once the function's result is called."""
    folder = project.output.parent
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder]
    is_mounted = (
        shutil.which("mount") and subprocess.run(mount, capture_output=True).returncode == 0
    )

    def fill(run):
        if not is_mounted:
            limit = project.files.journal.stat().st_size + 100
            resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (limit, limit))
            return lambda: None
        with suppress(OSError):
            (folder / "ballast").write_bytes(bytes(4 << 20))
        return (folder / "ballast").unlink

    yield fill
    project.close()
    if is_mounted:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_run_resumes_after_each_way_of_being_stopped(project, gpus, fill_disk):
    shapes = [shape(m) for m in range(8, 168, 8)]
    project.write_shapes(*shapes)

    def start(launch_wall_us, until):
        """Returns once the run has added a record of this kind."""
        before = len(project.journal(until))
        run = project.start("--exhaustive", on=gpus(1, "--launch-wall-us", launch_wall_us))
        run.wait_until(lambda: len(project.journal(until)) > before)
        return run, run.descendants()

    def assert_ended(run, family, status):
        run.finish(status)
        wait_until(lambda: all(map(is_gone, family)), patience_s=30)

    run, family = start(60_000, until=Screened)
    os.kill(run.pid, signal.SIGKILL)
    assert_ended(run, family, -signal.SIGKILL)
    assert project.status()["state"] == "interrupted" and project.state().screened

    run, family = start(60_000, until=Screened)
    os.kill(run.pid, signal.SIGTERM)
    assert_ended(run, family, 128 + signal.SIGTERM)
    screened = [
        (each.shape, index) for each in project.journal(Screened) for index, _ in each.times_us
    ]
    assert len(screened) == len(set(screened))

    run, family = start(1000, until=Tuned)
    status = project.status()
    assert (status["state"], status["holder"]["pid"]) == ("running", run.pid)
    assert [each["gpu"]["number"] for each in status["activity"]["gpus"]] == [0]
    assert f"in use by process {run.pid}" in project.tune(on=gpus(1), status=2).stderr
    os.killpg(run.pid, signal.SIGINT)
    assert_ended(run, family, 128 + signal.SIGINT)
    assert "The same command resumes" in run.stdout
    assert len(loaded_by_aiter(project.output)) == len(project.journal(Tuned)) < len(shapes)

    run, family = start(1000, until=Started)
    make_room = fill_disk(run)
    assert_ended(run, family, 2)
    assert "No space left" in run.stderr or "File too large" in run.stderr
    assert loaded_by_aiter(project.output)
    make_room()

    assert "Resuming" in project.tune("--exhaustive", on=gpus(1)).stderr
    assert sorted(each.shape.m for each in project.journal(Tuned)) == [each.m for each in shapes]
    status = project.status()
    assert (status["state"], status["tuned"], status["pending"]) == ("finished", len(shapes), 0)
    assert len(project.rows()) == len(shapes)
    assert not status["quarantined"] and not status["damaged_lines"]


def test_results_of_another_gpu_model_are_neither_mixed_nor_changed(project, gpus, clean):
    project.copy_from(clean.project)
    before = project.output.read_bytes(), project.files.journal.read_bytes()

    run = project.tune(on=gpus(1, "--cus", 30), status=2)

    assert "cu num: 96 there, 60 here" in run.stderr and "-o" in run.stderr
    assert (project.output.read_bytes(), project.files.journal.read_bytes()) == before


def test_ecc_error_on_the_only_gpu_stops_the_run_and_blames_nobody(project, gpus, clean):
    project.copy_from(clean.project)
    project.write_shapes(shape(5))

    run = project.tune(on=gpus(1, "--bad-gpu", "0:ecc"), status=2)

    assert "no usable GPU is left" in run.stderr and "DRAM ECC failure" in run.stderr
    assert project.rows() == clean.project.rows() and not project.state().quarantine


def test_added_shapes_are_tuned_and_foreign_rows_stay_unless_all_is_given(project, gpus, clean):
    project.copy_from(clean.project)
    ours = project.rows()
    theirs = ours[0] | {"M": "777", "libtype": "asm", "kernelName": "theirs"}
    other_gpu = ours[0] | {"M": "778", "gfx": "gfx942"}
    with project.output.open("a") as file:
        file.writelines(",".join(row.values()) + "\n" for row in (theirs, other_gpu))
    n, k = int(theirs["N"]), int(theirs["K"])
    project.write_shapes(*clean.results, shape(777, n, k), shape(778, n, k))

    assert "Skipped 1" in project.tune(on=gpus(1)).stdout
    assert all(row in project.rows() for row in (*ours, theirs, other_gpu))
    assert len(project.rows()) == len(ours) + 3

    project.tune("--all", on=gpus(1))
    assert all(row in project.rows() for row in (*ours, other_gpu))
    assert [row["libtype"] for row in project.rows() if row["M"] == "777"] == ["hipblaslt"]
    assert len(project.journal(Tuned)) == len(ours) + 2


def test_resumed_run_knows_its_neighbours_as_an_unbroken_one_does(tmp_path):
    files, shapes = RunFiles.of(tmp_path / "tuned.csv"), [shape(m) for m in (16, 24, 32)]
    plan = Plan(shapes, audit=False)
    with open_journal(files) as journal:
        journal.adopt(IDENTITY)
        backlog = Backlog(journal, plan, Listener())
        backlog.open_unmet_goals()
        for _ in shapes[::2]:
            each = (goal := next_goal(backlog)).shape
            backlog.note_lower_bounds(LowerBoundsFound(each, LowerBounds.of({7: each.m, 8: 2.5})))
            result = Tuned(each, GPU, Pick(GOOD, 1.0), search=SearchSummary(leaders=(each.m,)))
            backlog.finish(goal, result)
        unbroken = backlog.start_job(next_goal(backlog), GPU).search.hints

    with open_journal(files) as journal:
        backlog = Backlog(journal, plan, Listener())
        backlog.open_unmet_goals()
        resumed = backlog.start_job(next_goal(backlog), GPU).search.hints

    assert resumed == unbroken and greatest_bounds_us(resumed.lower_bounds) == {7: 16, 8: 2.5}
