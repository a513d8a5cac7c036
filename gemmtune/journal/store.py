"""Reads and appends to the journal file."""

import ctypes
import errno
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from gemmtune.atomic_file import replace_file
from gemmtune.errors import StorageError
from gemmtune.gemm import Identity
from gemmtune.journal.files import RunFiles
from gemmtune.journal.lines import FORMAT_VERSION, LineReader, NewerFormatError, encode
from gemmtune.journal.lock import locked
from gemmtune.journal.records import Header, Record
from gemmtune.journal.state import State

_RESERVE_BYTES = 256 << 10
_READ_BYTES = 1 << 20
_OPEN_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT
_FALLOC_FL_KEEP_SIZE = 1
_fallocate = ctypes.CDLL(None, use_errno=True).fallocate
_fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)


class OtherIdentityError(StorageError):
    """The journal's results are from another GPU model or library build than this run's."""

    def __init__(self, files: RunFiles, difference: str) -> None:
        super().__init__(files, difference)
        self.files, self.difference = files, difference

    def __str__(self) -> str:
        return (
            f"{self.files.output} holds results from another GPU model or library build "
            f"({self.difference}). They stay as they are. "
            "To carry them over, run `gemmtune verify` on it with --fix --to NEW.csv. "
            "Or choose another output with -o, or move this one away together with "
            f"{self.files.journal.name}."
        )


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pauses the garbage collector, which would take a fifth of the time of a large resume."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_state(files: RunFiles) -> State:
    """Replays an output's journal. It needs no lock, and changes nothing."""
    if not files.journal.exists():
        raise StorageError(
            f"{files.output} has no journal ({files.journal.name}). "
            "Name the output of a run, as given to -o."
        )
    return _replay(files.journal)[0]


@contextmanager
def open_journal(files: RunFiles, wait_s: float = 0) -> Iterator["Journal"]:
    """Locks an output's journal, replays it, and opens it for appending."""
    with locked(files, wait_s):
        state, whole_bytes = _replay(files.journal) if files.journal.exists() else (State(), 0)
        with _explaining(files.journal):
            descriptor = os.open(files.journal, _OPEN_FLAGS, 0o666)
        try:
            with _explaining(files.journal):
                os.ftruncate(descriptor, whole_bytes)  # cuts a torn tail
            yield Journal(files, descriptor, state)
        finally:
            with suppress(OSError):
                if not files.journal.stat().st_size:  # the run was refused before it began
                    files.journal.unlink()
            os.close(descriptor)


class Journal:
    """An open journal, with the state that its records add up to."""

    def __init__(self, files: RunFiles, descriptor: int, state: State) -> None:
        self.files, self.state = files, state
        self._descriptor = descriptor
        self._is_batching = self._owes_sync = False

    def adopt(self, identity: Identity) -> None:
        """Ties the journal to this GPU model and library build, or refuses to mix it with them."""
        stored = self.state.identity
        if stored == identity:
            return
        if stored and self.state.has_results:
            raise OtherIdentityError(self.files, describe_difference(stored, identity))
        self.append(Header(FORMAT_VERSION, identity))

    def append(self, record: Record) -> None:
        """Adds a record. It returns once that is on the disk, or within a batch, in the file."""
        identity, is_header = self.state.identity, isinstance(record, Header)
        if identity and self.state.format_version < FORMAT_VERSION and not is_header:
            # The whole migration. Earlier releases stop at this line, and misread nothing.
            self.append(Header(FORMAT_VERSION, identity))
        unwritten = encode(record)
        with _explaining(self.files.journal):
            size_bytes = os.fstat(self._descriptor).st_size
            try:
                while unwritten:
                    unwritten = unwritten[os.write(self._descriptor, unwritten) :]
                if self._is_batching:
                    self._owes_sync = True
                else:
                    os.fdatasync(self._descriptor)
            except OSError:
                with suppress(OSError):
                    os.ftruncate(self._descriptor, size_bytes)
                raise
            self.state.apply(record)
            self._reserve_space()
            if not self._is_batching:
                self._require_in_place()

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Lets several records share one wait for the disk. Act on none of them before its end."""
        self._is_batching = True
        try:
            yield
        finally:
            owes_sync, self._is_batching, self._owes_sync = self._owes_sync, False, False
            if owes_sync:
                with _explaining(self.files.journal):
                    os.fdatasync(self._descriptor)
                    self._require_in_place()

    def _require_in_place(self) -> None:
        """Stops the run if its journal was moved, since nobody could open what it then wrote."""
        path = self.files.journal
        try:
            if os.path.samestat(path.stat(), os.fstat(self._descriptor)):
                return
        except FileNotFoundError:
            self._write_back()
            raise StorageError(
                f"{path} was deleted or moved during the run, which has stopped. It has been "
                "written again, and the same command resumes."
            ) from None
        raise StorageError(
            f"{path} was replaced during the run, which has stopped. The same command resumes "
            "from the file that is there now."
        )

    def _write_back(self) -> None:
        path = self.files.journal
        path.parent.mkdir(parents=True, exist_ok=True)
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        replace_file(path, iter(lambda: os.read(self._descriptor, _READ_BYTES), b""))
        descriptor = os.open(path, _OPEN_FLAGS, 0o666)
        os.dup2(descriptor, self._descriptor, inheritable=False)
        os.close(descriptor)

    def _reserve_space(self) -> None:
        """Reserves room past the end, so that a full disk stops the run after a whole record."""
        end = os.fstat(self._descriptor).st_size
        failed = _fallocate(self._descriptor, _FALLOC_FL_KEEP_SIZE, end, _RESERVE_BYTES)
        if failed and (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(code, os.strerror(code))


def describe_difference(before: Identity, now: Identity) -> str:
    """Names the fields in which two identities differ, with both values."""
    pairs = zip(asdict(before).items(), asdict(now).values(), strict=True)
    return "; ".join(
        f"{name.replace('_', ' ')}: {old} there, {new} here"
        for (name, old), new in pairs
        if old != new
    )


def _replay(path: Path) -> tuple[State, int]:
    """Returns the journal's state, and how many bytes its whole lines take."""
    state, reader, whole_bytes = State(), LineReader(), 0
    with _explaining(path), path.open("rb", _READ_BYTES) as file, gc_paused():
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                break
            whole_bytes += len(line)
            if not line.strip():
                continue
            try:
                record = reader.decode(line)
            except NewerFormatError:
                raise StorageError(
                    f"{path}:{number}: written by a newer gemmtune; upgrade to open it"
                ) from None
            if record is None:
                state.damaged_lines.append(number)
            else:
                state.apply(record)
    if state.identity is None and (state.has_results or state.damaged_lines):
        raise StorageError(
            f"{path}:1: no intact header, so it is no journal or its GPU is unknown. "
            "Move it away, or choose another output with -o."
        )
    return state, whole_bytes


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"{path}: {error.strerror}. Once that is mended, the same command resumes."
        ) from None
