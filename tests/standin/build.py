"""Fetches and builds the stand-in's parts on first use. Delete the cache to get newer ones."""

import hashlib
import platform
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from . import StandinUnavailable
from .cache import cached
from .compiler import SOURCES, compile_into
from .packages import HIPBLASLT_PACKAGES, SUITES, unpack_into
from .tables import GENERATED_ARCHS
from .tools import require

__all__ = ["Standin", "StandinUnavailable", "ensure_built", "ensure_tables"]

HERE = Path(__file__).parent
HIPBLASLT = "usr/lib/x86_64-linux-gnu/libhipblaslt.so.1"
OWN_TABLES = "usr/lib/x86_64-linux-gnu/hipblaslt/library"


@dataclass(frozen=True)
class Standin:
    library_dir: Path
    include_dir: Path
    tables_dir: Path  # Debian's own


def ensure_built(suite: str = "sid") -> Standin:
    compiler = Path(require("g++"))
    root = _packages(suite)
    sources = [HERE / "compiler.py", HERE / "elf.py", *SOURCES.glob("*.cpp"), *SOURCES.glob("*.h")]
    fingerprint = _fingerprint(sources, [compiler, root / HIPBLASLT], _host())
    library_dir = cached(
        f"runtime{_suffix(suite)}-{fingerprint}",
        lambda folder: compile_into(folder, root / HIPBLASLT, root / "usr/include"),
    )
    return Standin(library_dir, root / "usr/include", root / OWN_TABLES)


def ensure_tables(arch: str, suite: str = "sid", given: Path | None = None) -> Path:
    """The folder of solution tables for a GPU. `given` is the value of --tables."""
    root = _packages(suite)
    if given is None:
        return _generated_tables(arch, root) if arch in GENERATED_ARCHS else root / OWN_TABLES
    if not given.exists():
        raise StandinUnavailable(f"there are no tables at {given}")
    folder = given.absolute() if given.is_dir() else _unpacked_tables(given, root)
    if not any(folder.glob(f"TensileLibrary*{arch}.dat")):
        raise StandinUnavailable(f"{given} has no tables for {arch}; name its GPU with --arch")
    return folder


def _packages(suite: str) -> Path:
    if suite not in SUITES:
        raise StandinUnavailable(f"the suite is {suite!r}; expected one of {', '.join(SUITES)}")
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise StandinUnavailable("the stand-in needs Linux on x86-64")
    return cached(
        f"packages{_suffix(suite)}", lambda folder: unpack_into(folder, suite, HIPBLASLT_PACKAGES)
    )


def _generated_tables(arch: str, root: Path) -> Path:
    from .tables import catalog, sparse_source, writer  # Other GPUs need no msgspec.

    source = cached("sparse-solutions", sparse_source.fetch_into)

    def write(folder: Path) -> None:
        tables = catalog.tables_for(arch, sparse_source.read_entries(source))
        writer.write_library(folder, arch, tables, root / OWN_TABLES)

    inputs = [root / HIPBLASLT, source / sparse_source.FILE_NAME]
    return cached(f"tables-{arch}-{_fingerprint(HERE.glob('tables/*.py'), inputs)}", write)


def _unpacked_tables(path: Path, root: Path) -> Path:
    from .tables.archive import release_of, unpack_release_into

    return cached(
        f"tables-unpacked-{_fingerprint([path], [root / HIPBLASLT])}",
        lambda folder: unpack_release_into(folder, path, release_of(root)),
    )


def _suffix(suite: str) -> str:
    return "" if suite == "sid" else f"-{suite}"


def _fingerprint(sources: Iterable[Path], large_files: Iterable[Path], more: str = "") -> str:
    """Free of paths, so that checkouts share what they have in common and nothing else."""
    digest = hashlib.sha256(more.encode())
    for source in sorted(sources):
        digest.update(source.name.encode() + source.read_bytes())
    for file in large_files:
        digest.update(f"{file.stat().st_size} {int(file.stat().st_mtime)}".encode())
    return digest.hexdigest()[:16]


def _host() -> str:
    """-march=native code may not run on another machine that shares this cache."""
    with Path("/proc/cpuinfo").open() as lines:
        flags = next((line for line in lines if line.startswith("flags")), "")
    return f"{flags} {platform.libc_ver()}"
