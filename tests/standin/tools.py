"""Runs the outside programs that the set-up needs."""

import shutil
import subprocess
from pathlib import Path

from . import StandinUnavailable


def require(program: str) -> str:
    path = shutil.which(program)
    if path is None:
        raise StandinUnavailable(f"the stand-in needs {program}, which is not on PATH")
    return path


def run(purpose: str, *command: str | Path, cwd: Path | None = None) -> str:
    """Return the command's output. `purpose` completes the words "could not"."""
    require(str(command[0]))
    done = subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0:
        raise StandinUnavailable(f"could not {purpose}:\n{done.stderr.strip()[-4000:]}")
    return done.stdout
