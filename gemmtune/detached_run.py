"""A run in a process of its own, for callers whose process cannot be the supervisor.

Theirs may have a GPU runtime, its own signal handlers, a thread that ends before the workers do,
or a main module that spawning a worker would run again.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import IO

from gemmtune.errors import GemmtuneError
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.run import Request, run

# The caller's path comes first, since gemmtune itself may lie on it.
_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve; serve()"
)
_END = "end"


def run_detached(request: Request, listener: Listener) -> None:
    """Whatever interrupts this stops the run in order before it is raised."""
    command = [sys.executable, "-c", _START]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as process:
        assert process.stdin and process.stdout
        try:
            with suppress(BrokenPipeError):
                pickle.dump(sys.path, process.stdin)
                pickle.dump(request, process.stdin)
                process.stdin.flush()
            error = _relay(process.stdout, listener)
        except EOFError:
            error = GemmtuneError(
                f"the supervisor ended with status {process.wait()}; the same call resumes"
            )
        except BaseException:
            process.terminate()
            process.stdout.read()
            process.wait()
            raise
    if error:
        raise error


def _relay(messages: IO[bytes], listener: Listener) -> GemmtuneError | None:
    while True:
        name, arguments = pickle.load(messages)
        if name == _END:
            error: GemmtuneError | None = arguments[0]
            return error
        getattr(listener, name)(*arguments)


def serve() -> None:
    request = pickle.load(sys.stdin.buffer)
    caller = _Caller(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # whatever a library prints must not get among the messages
    threading.Thread(target=_stop_when_the_caller_goes, daemon=True).start()
    error = None
    try:
        if number := run(request, caller).interrupt:
            name = signal.Signals(number).name
            error = GemmtuneError(f"the run was interrupted by {name}; the same call resumes")
    except GemmtuneError as stop:
        error = stop
    except OSError as stop:
        error = GemmtuneError(str(stop))
    caller.send(_END, error)


def _stop_when_the_caller_goes() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


class _Caller(Listener):
    """The listener at the other end of a pipe."""

    def __init__(self, messages: IO[bytes]) -> None:
        self._messages = messages
        for name in ("notice", "begun", "finished", "progressed", "covered", "covering"):
            setattr(self, name, partial(self.send, name))

    def send(self, name: str, *arguments: object) -> None:
        with suppress(OSError):
            pickle.dump((name, arguments), self._messages)
            self._messages.flush()
