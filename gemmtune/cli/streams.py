"""Provides standard streams that can neither halt a command nor end it halfway.

A thread does the writing, so a pager or a paused terminal holds up only the text.
"""

import errno
import io
import os
import queue
import select
import signal
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

_STDOUT, _STDERR = 1, 2


class _Writer:
    """Writes queued bytes in order on its own thread, for the descriptors that share one file."""

    def __init__(self) -> None:
        self.errors: dict[int, OSError] = {}
        self._queue: queue.SimpleQueue[tuple[int, bytes] | threading.Event] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def put(self, descriptor: int, data: bytes) -> None:
        self._queue.put((descriptor, data))
        if self._thread is None:
            self._thread = threading.Thread(target=self._write_all, daemon=True)
            # It inherits the mask, and must not take a signal that the main thread waits for.
            before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            self._thread.start()
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def wait(self, timeout_s: float | None) -> None:
        """Waits until all that is queued has been written, or the time is up."""
        if self._thread:
            written = threading.Event()
            self._queue.put(written)
            written.wait(timeout_s)

    def _write_all(self) -> None:
        while True:
            item = self._queue.get()
            if isinstance(item, threading.Event):
                item.set()
            else:
                descriptor, data = item
                self._write(descriptor, data)

    def _write(self, descriptor: int, data: bytes) -> None:
        unwritten = memoryview(data)
        while unwritten:
            try:
                unwritten = unwritten[os.write(descriptor, unwritten) :]
            except BlockingIOError:
                select.select([], [descriptor], [])
            except OSError as error:
                self.errors.setdefault(descriptor, error)
                return


class _QueuedFile(io.RawIOBase):
    """This is a raw file whose writes go to a `_Writer`, so they never block or fail."""

    def __init__(self, descriptor: int, writer: _Writer) -> None:
        self._descriptor, self._writer = descriptor, writer

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._writer.put(self._descriptor, bytes(data))
        return len(data)


class Streams:
    """Holds the writers of stdout and stderr, which share one if both go to the same file."""

    def __init__(self) -> None:
        for descriptor in (0, _STDOUT, _STDERR):
            _open_if_closed(descriptor)
        self._out = _Writer()
        self._err = self._out if os.path.sameopenfile(_STDOUT, _STDERR) else _Writer()

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Replaces sys.stdout and sys.stderr in a block, unless the caller has redirected them."""
        with ExitStack() as stack:
            if sys.stdout is sys.__stdout__:
                stack.enter_context(redirect_stdout(_text_stream(_STDOUT, self._out, sys.stdout)))
            if sys.stderr is sys.__stderr__:
                stack.enter_context(redirect_stderr(_text_stream(_STDERR, self._err, sys.stderr)))
            yield

    def wait_until_written(self, timeout_s: float | None = None) -> OSError | None:
        """Waits for the output, and returns the error that kept it from its reader, if any.

        A closed terminal has no reader, so that is no error.
        """
        sys.stdout.flush()
        sys.stderr.flush()
        for writer in {self._out, self._err}:
            writer.wait(timeout_s)
        error = self._out.errors.get(_STDOUT)
        if error and error.errno == errno.EIO and stat.S_ISCHR(os.fstat(_STDOUT).st_mode):
            return None
        return error


def _open_if_closed(descriptor: int) -> None:
    """Opens /dev/null as a closed descriptor, or our next file would take it and our messages."""
    try:
        os.fstat(descriptor)
    except OSError:
        os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)


def _text_stream(descriptor: int, writer: _Writer, original: TextIO | None) -> TextIO:
    encoding = original.encoding if original else "utf-8"
    # A path on stdout must keep its bytes, even if they are not UTF-8.
    keeps_bytes = descriptor == _STDOUT and encoding.lower() == "utf-8"
    return io.TextIOWrapper(
        io.BufferedWriter(_QueuedFile(descriptor, writer)),
        encoding,
        "surrogateescape" if keeps_bytes else "backslashreplace",
        line_buffering=True,
    )
