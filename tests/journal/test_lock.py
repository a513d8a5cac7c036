"""The holder file tells a run that goes on from one that has died."""

import json
import os
import subprocess
import sys

import psutil
import pytest

from gemmtune.journal.files import RunFiles
from gemmtune.journal.lock import current_holder
from tests.support import REPOSITORY

HOLD = """
import pathlib, sys
from gemmtune.journal.files import RunFiles
from gemmtune.journal.lock import locked
with locked(RunFiles(pathlib.Path(sys.argv[1]))):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def files(tmp_path):
    return RunFiles(tmp_path / "tuned.csv")


@pytest.fixture
def run(files):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", HOLD, files.output]
    with subprocess.Popen(command, cwd=REPOSITORY, **pipes) as process:
        assert process.stdout.readline() == b"held\n"
        yield process


def test_killed_holder_is_gone_before_and_after_it_is_reaped(files, run):
    assert current_holder(files).pid == run.pid
    run.kill()
    os.waitid(os.P_PID, run.pid, os.WEXITED | os.WNOWAIT)
    assert current_holder(files) is None
    run.wait()
    assert files.holder.exists() and current_holder(files) is None


def test_another_process_with_the_holders_pid_is_not_the_holder(files, run):
    holder = json.loads(files.holder.read_text())
    files.holder.write_text(json.dumps(holder | {"pid": os.getpid()}))
    assert current_holder(files) is None


@pytest.mark.parametrize("step_s", [-3600, 1])
def test_holder_is_still_known_after_the_clock_is_set(files, run, tmp_path, monkeypatch, step_s):
    # Setting the clock moves the boot time in /proc/stat, and changes nothing about a process.
    proc = tmp_path / "proc"
    proc.mkdir()
    (proc / "stat").write_text(f"btime {int(psutil.boot_time()) + step_s}\n")
    (proc / str(run.pid)).symlink_to(f"/proc/{run.pid}")
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(proc))
    assert current_holder(files).pid == run.pid
