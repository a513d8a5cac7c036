"""Reads the cause of a death from what the runtime said and how the process ended."""

import re
import signal

from gemmtune.fault_address import ADDRESS
from gemmtune.ipc.messages import Death
from gemmtune.journal.codes import Cause

# The first that matches anywhere decides, so the signs that blame the card come first.
_SIGNS = tuple(
    (cause, re.compile(rf"^.*(?:{pattern}).*$", re.MULTILINE))
    for cause, pattern in (
        (Cause.ECC, r"[DS]RAM ECC failure|reason :ECC|ErrorECC(?:NotC|Unc)orrectable"),
        (Cause.RESET, r"reason :GPU Hang|Generic hang recovery|HW Exception Error"),
        (Cause.OUT_OF_MEMORY, r"HSA_STATUS_ERROR_OUT_OF_RESOURCES"),
        (
            Cause.MEMORY_FAULT,
            r"Memory access fault by GPU|faulting addr:|Memory Fault Error"
            r"|HSA_STATUS_ERROR_MEMORY_(?:APERTURE_VIOLATION|FAULT)"
            r"|(?:hip|cuda)Error(?:IllegalAddress|MisalignedAddress|InvalidAddressSpace)",
        ),
        (
            Cause.ILLEGAL_INSTRUCTION,
            r"HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION|cudaError(?:IllegalInstruction|InvalidPc)",
        ),
        (Cause.EXCEPTION, r"HSA_STATUS_ERROR_EXCEPTION|(?:hip|cuda)ErrorLaunchFailure"),
        (Cause.EXIT, r"Queue \S+ [aA]borting with error|Memory critical error|due to async error"),
    )
)
_HOST_NAME = re.compile(r"host: [^,\]]*, ")
_MAX_MESSAGE_CHARACTERS = 2000

_SENT_FROM_OUTSIDE = {
    signal.SIGKILL,
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGXCPU,
}
_RAISED_BY_CODE = {
    signal.SIGSEGV: Cause.SEGFAULT,
    signal.SIGBUS: Cause.SEGFAULT,
    signal.SIGILL: Cause.ILLEGAL_INSTRUCTION,
}


def find_fault(text: str) -> Death | None:
    """Returns the death that a runtime's fault message in the text stands for, if it has one."""
    for cause, sign in _SIGNS:
        if lines := sign.findall(text):
            line = next(filter(ADDRESS.search, lines), lines[0])
            return Death(cause, _HOST_NAME.sub("", line).strip()[:_MAX_MESSAGE_CHARACTERS])
    return None


def cause_of_exit(exit_code: int) -> Cause:
    """Returns the cause for a process that ended by itself and left no message that we know."""
    if -exit_code in _SENT_FROM_OUTSIDE:
        return Cause.OUTSIDE
    return next((c for number, c in _RAISED_BY_CODE.items() if number == -exit_code), Cause.EXIT)


def signal_name(exit_code: int | None) -> str | None:
    """Returns the name of the signal that a negative exit code stands for, and else None."""
    if exit_code is None or exit_code >= 0:
        return None
    return next((s.name for s in signal.Signals if s == -exit_code), f"signal {-exit_code}")
