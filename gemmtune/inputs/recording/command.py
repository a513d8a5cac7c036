"""Runs the user's command as if nothing stood between it and the shell."""

import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

_FROM_KEYS = {signal.SIGINT, signal.SIGQUIT}
_PASSED_ON = {*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_SI_KERNEL = 0x80


@contextmanager
def holding_signals() -> Iterator[None]:
    """Blocks the signals that `run_command` waits for and passes on.

    Any that are still pending at the end are dropped, because the command has ended by then.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, it would take the status with it
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        yield
    finally:
        while signal.sigtimedwait(_AWAITED, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def run_command(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Runs a command, and returns its exit status or minus the signal that ended it.

    Call it inside `holding_signals`.
    """
    pid = os.posix_spawnp(
        command[0], list(command), environment, setsigmask=(), setsigdef=_IGNORED_BY_PYTHON
    )
    while True:
        received = signal.sigwaitinfo(_AWAITED)
        if received.si_signo == signal.SIGCHLD:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
        # The terminal has sent Ctrl-C to the command too, and a second one often means "at once".
        elif not (received.si_signo in _FROM_KEYS and received.si_code == _SI_KERNEL):
            os.kill(pid, received.si_signo)
