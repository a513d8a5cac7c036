"""Runs the process that reads hipBLASLt's log as it is written, and keeps a recording of it.

    every process of the command ─▶ one named pipe ─▶ collector ─▶ the file

The library writes and flushes a whole line before each launch, so lines do not mix, and a crash
loses none. The collector has a session of its own and lives as long as anything can write:
without a reader, the library's next line would end the program with SIGPIPE.
"""

import fcntl
import math
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import NoReturn

from gemmtune.atomic_file import replace_file
from gemmtune.errors import GemmtuneError, StorageError
from gemmtune.inputs.logs.call_counts import CallCounts

_PIPE_BYTES = 1 << 20  # some 2,000 calls, which a program can make while the file is written
_READ_INTERVAL_S = 0.005  # so that we are not woken for each call
_MIN_SAVE_INTERVAL_S = 1.0
_MAX_SHARE_OF_TIME = 0.02


@dataclass(frozen=True)
class Recorded:
    """This is what the collector had recorded when the command ended."""

    gemms: int
    calls: int
    damaged_lines: int
    last_call: str
    error: str | None  # why the file is not up to date
    goes_on: bool  # processes have outlived the command


@dataclass(frozen=True)
class Collector:
    """This is the parent's handle on the collector. The command writes its log to `log`."""

    log: Path
    _pid: int
    _write_end: int
    _connection: Connection

    def finish(self) -> Recorded:
        """Saves every call so far and returns the totals. Call it once the command has ended."""
        os.close(self._write_end)
        try:
            self._connection.send(None)
            recorded: Recorded = self._connection.recv()
        except (EOFError, OSError):
            shutil.rmtree(self.log.parent, ignore_errors=True)
            raise GemmtuneError("the recording process died, so later calls are missing") from None
        if not recorded.goes_on:
            os.waitpid(self._pid, 0)
        return recorded


@contextmanager
def collecting(target: Path) -> Iterator[Collector]:
    """Makes the named pipe, and forks a collector that records its calls in `target`."""
    log = Path(tempfile.mkdtemp(prefix="gemmtune-")).absolute() / "hipblaslt.log"
    os.mkfifo(log)
    read_end = os.open(log, os.O_RDONLY | os.O_NONBLOCK)
    with suppress(OSError):
        fcntl.fcntl(read_end, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    # The command inherits this, which keeps the pipe open until its processes load the library.
    write_end = os.open(log, os.O_WRONLY)
    os.set_inheritable(write_end, True)
    ours, theirs = Pipe()
    pid = os.fork()
    if pid == 0:
        os.close(write_end)
        ours.close()
        _collect(log, _Recording(read_end, target), theirs)
    os.close(read_end)
    theirs.close()
    with ours:
        yield Collector(log, pid, write_end, ours)


class _Recording:
    """This is the collector's state: the pipe, the counts, and when the file is next saved."""

    def __init__(self, read_end: int, target: Path) -> None:
        self.read_end = read_end
        self.has_writers = True
        self._target = target
        self._counts = CallCounts()
        self._saved_calls = 0
        self._due = 0.0
        self._error: str | None = None

    @property
    def until_due_s(self) -> float:
        """Returns the time until the next save, which is infinite if nothing is unsaved."""
        is_saved = self._counts.calls == self._saved_calls
        return math.inf if is_saved else max(0, self._due - time.monotonic())

    def read(self) -> int:
        """Counts the calls that are in the pipe now, and returns how many bytes they took."""
        try:
            block = os.read(self.read_end, _PIPE_BYTES)
        except BlockingIOError:
            return 0
        self.has_writers = bool(block)
        self._counts.add(block)
        return len(block)

    def save(self) -> None:
        """Replaces the file if there are new calls. A slow save puts the next one off."""
        if self._counts.calls == self._saved_calls:
            return
        began = time.monotonic()
        try:
            replace_file(self._target, self._counts.blocks(), is_locked=False)
            self._saved_calls, self._error = self._counts.calls, None
        except StorageError as error:
            self._error = str(error)  # a full disk must not stop the program, and may pass
        ended = time.monotonic()
        self._due = ended + max(_MIN_SAVE_INTERVAL_S, (ended - began) / _MAX_SHARE_OF_TIME)

    def catch_up(self) -> Recorded:
        """Reads and saves all calls so far, and returns the totals."""
        self.read()
        self.read()  # only a read of an empty pipe tells whether anything can still write
        self.save()
        return Recorded(
            gemms=len(self._counts),
            calls=self._counts.calls,
            damaged_lines=self._counts.damaged_lines,
            last_call=str(self._counts.last_call),
            error=self._error,
            goes_on=self.has_writers,
        )


def _collect(log: Path, recording: _Recording, parent: Connection) -> NoReturn:
    """Runs the collector until the parent has had its answer and nothing can write any more."""
    try:
        _detach()
        while recording.has_writers or not parent.closed:
            sources: list[Connection | int] = []
            if recording.has_writers:
                sources.append(recording.read_end)
            if not parent.closed:
                sources.append(parent)
            if parent in wait(sources, min(recording.until_due_s, _MIN_SAVE_INTERVAL_S)):
                with parent, suppress(EOFError, OSError):
                    parent.recv()
                    parent.send(recording.catch_up())
            elif recording.read() < _PIPE_BYTES // 32:
                time.sleep(_READ_INTERVAL_S)
            if recording.until_due_s == 0:
                recording.save()
        recording.save()
    finally:
        shutil.rmtree(log.parent, ignore_errors=True)
        os._exit(0)


def _detach() -> None:
    """Parts the collector from the command's terminal, signals and standard streams."""
    os.setsid()
    # A job scheduler signals every process, and the program may still run GEMMs as it stops.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nowhere, descriptor)  # or a reader of the command's output would wait for us
