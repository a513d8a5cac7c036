"""Folders that are filled once, whoever else is asking at the same time."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from . import StandinUnavailable


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """The folder appears by a rename, so one that exists is complete. `fill` may not call this."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = base.absolute() / "gemmtune-standin" / name
    try:
        if not folder.exists():
            _fill_under_lock(folder, fill)
    except OSError as error:
        raise StandinUnavailable(f"could not set up the stand-in in {folder}: {error}") from error
    return folder


def _fill_under_lock(folder: Path, fill: Callable[[Path], None]) -> None:
    from filelock import FileLock  # Slower to import than the whole cached path is to run.

    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / "lock"):
        if folder.exists():
            return
        for abandoned in folder.parent.glob("unfinished-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        # A name of our own: the tools of a killed caller may still be writing to theirs.
        unfinished = folder.with_name(f"unfinished-{os.urandom(4).hex()}")
        unfinished.mkdir()
        fill(unfinished)
        unfinished.rename(folder)
