"""This gives a run a process of its own, for callers whose process cannot be the supervisor.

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
from typing import IO

from gemmtune.errors import GemmtuneError
from gemmtune.journal.records import Failed, Tuned
from gemmtune.layers import LayerSizes
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.run import Request, run

# The caller's path comes first, since gemmtune itself may lie on it.
_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    f"from {__name__} import serve; serve()"
)
_END = "end"


def run_detached(request: Request, listener: Listener) -> None:
    """Runs the request in a new process, and passes its progress on to the listener.

    An exception in the caller, such as KeyboardInterrupt, first stops the run in order.
    """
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
    """Calls the listener for each message until the run ends, and returns the run's error."""
    while True:
        name, arguments = pickle.load(messages)
        if name == _END:
            error: GemmtuneError | None = arguments[0]
            return error
        getattr(listener, name)(*arguments)


def serve() -> None:
    """Runs the request that arrives on stdin. This is the new process's main function."""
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
    """Waits for stdin to close, which it does when the caller dies, and then stops the run."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


class _Caller(Listener):
    """This listener sends all that it hears through a pipe, to the caller's own listener."""

    def __init__(self, messages: IO[bytes]) -> None:
        self._messages = messages

    def notice(self, text: str) -> None:
        self.send("notice", text)

    def begun(self, total: int, remaining: int) -> None:
        self.send("begun", total, remaining)

    def finished(self, outcome: Tuned | Failed) -> None:
        self.send("finished", outcome)

    def progressed(self, total: int, remaining: int, faults: int) -> None:
        self.send("progressed", total, remaining, faults)

    def covered(self, sizes: LayerSizes) -> None:
        self.send("covered", sizes)

    def covering(self, total_sizes: int, remaining_sizes: int) -> None:
        self.send("covering", total_sizes, remaining_sizes)

    def send(self, name: str, *arguments: object) -> None:
        """Asks for a call of the caller's listener. A caller that has gone is no error."""
        with suppress(OSError):
            pickle.dump((name, arguments), self._messages)
            self._messages.flush()
