"""Replaces a file so that a reader, even after a power cut, finds the old or the new one whole."""

import contextlib
import errno
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from gemmtune.errors import StorageError


def replace_file(path: Path, text: str | Iterable[bytes], is_locked: bool = True) -> None:
    """Replaces a file's content in one step, or raises StorageError.

    `is_locked` says that the caller holds a lock on `path`, so the temporary file can have a fixed
    name. Otherwise each process uses a name of its own.
    """
    # The text may quote a file's name, which need not be UTF-8.
    blocks = [text.encode(errors="backslashreplace")] if isinstance(text, str) else text
    with _as_storage_error(path):
        # Renaming over a symbolic link would cut it and leave its target stale.
        _replace(Path(os.path.realpath(path)), blocks, "" if is_locked else f".{os.getpid()}")


def check_writable(path: Path) -> None:
    """Makes the file's folder and tries to write there, so that work is not done in vain."""
    with _as_storage_error(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()


@contextlib.contextmanager
def _as_storage_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{path}: cannot be written: {error.strerror or error}") from error


def _replace(target: Path, blocks: Iterable[bytes], name_suffix: str) -> None:
    permissions = _permissions_of(target)
    # One fixed name leaves no growing litter after kill -9, and aiter's *.csv globs miss it.
    temporary = target.with_name(f".{target.name}{name_suffix}.tmp")
    try:
        temporary.unlink(missing_ok=True)  # a leftover would pass on its own permissions
        with temporary.open("xb") as file:
            if permissions is not None:
                os.fchmod(file.fileno(), permissions)
            file.writelines(blocks)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except BaseException:
        with contextlib.suppress(OSError):
            temporary.unlink()
        raise
    _sync_folder(target.parent)


def _permissions_of(target: Path) -> int | None:
    """Returns the permissions that the new file must keep, or None if there is no old file."""
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        # Run as root, the rename would happily replace a device or a pipe.
        raise OSError("it is not a regular file")
    return stat.S_IMODE(mode)


def _sync_folder(folder: Path) -> None:
    """Writes a folder's entries to disk, so that a rename in it survives a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network and FUSE file systems cannot sync a folder; the rename has still happened.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def is_replaceable(path: Path, mark: str) -> bool:
    """Says whether a file is absent, empty, or one of ours, which has the mark near its start."""
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        head = file.read(1024)
    return not head or mark.encode() in head
