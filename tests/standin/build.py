"""The cache: fetches and compiles the stand-in once, whoever else is asking at the same time."""

import hashlib
import os
import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import StandinUnavailable
from .compiler import SOURCES, compile_into
from .packages import SUITES, unpack_into
from .tools import require

__all__ = ["Standin", "StandinUnavailable", "ensure_built"]


@dataclass(frozen=True)
class Standin:
    library_dir: Path
    include_dir: Path
    tables_dir: Path


def ensure_built(suite: str = "sid") -> Standin:
    """Return the cached stand-in, making it if need be. Delete the cache to get a newer one."""
    if suite not in SUITES:
        raise StandinUnavailable(f"the suite is {suite!r}; expected one of {', '.join(SUITES)}")
    suffix = "" if suite == "sid" else f"-{suite}"
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise StandinUnavailable("the stand-in needs Linux on x86-64")
    compiler = Path(require("g++"))
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = base.absolute() / "gemmtune-standin"
    try:
        root = _once(cache / f"packages{suffix}", lambda folder: unpack_into(folder, suite))
        include_dir, libraries = root / "usr/include", root / "usr/lib/x86_64-linux-gnu"
        hipblaslt = libraries / "libhipblaslt.so.1"
        library_dir = _once(
            cache / f"runtime{suffix}-{_fingerprint(compiler, hipblaslt)}",
            lambda folder: compile_into(folder, hipblaslt, include_dir),
        )
    except OSError as error:
        raise StandinUnavailable(f"could not set up the stand-in in {cache}: {error}") from error
    return Standin(library_dir, include_dir, libraries / "hipblaslt/library")


def _once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """The folder appears by a rename, so one that exists is complete."""
    if folder.exists():
        return folder
    from filelock import FileLock  # Slower to import than the whole cached path is to run.

    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / "lock"):
        if not folder.exists():
            for abandoned in folder.parent.glob("unfinished-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            # A name of our own: the tools of a killed caller may still be writing to theirs.
            unfinished = folder.with_name(f"unfinished-{os.urandom(4).hex()}")
            unfinished.mkdir()
            fill(unfinished)
            unfinished.rename(folder)
    return folder


def _fingerprint(compiler: Path, hipblaslt: Path) -> str:
    digest = hashlib.sha256()
    recipe = [Path(__file__).with_name(name) for name in ("compiler.py", "elf.py")]
    for source in sorted([*recipe, *SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")]):
        digest.update(source.name.encode() + source.read_bytes())
    for binary in (compiler, hipblaslt):
        digest.update(f"{binary.stat().st_size} {int(binary.stat().st_mtime)}".encode())
    # -march=native code may not run on another machine that shares this cache.
    with Path("/proc/cpuinfo").open() as lines:
        digest.update(next((line for line in lines if line.startswith("flags")), "").encode())
    digest.update(str(platform.libc_ver()).encode())
    return digest.hexdigest()[:16]
