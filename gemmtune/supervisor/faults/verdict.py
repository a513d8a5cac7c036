"""From a death to a verdict. Nothing here touches a process or a file."""

from dataclasses import dataclass
from enum import Enum, auto

from gemmtune.ipc.messages import Death
from gemmtune.journal.records import Cause

MAX_CONTROL_FAILURES = 3


@dataclass(frozen=True)
class History:
    control_failures: int = 0  # in a row on this GPU, this death included if it was a control's
    alone: bool = False  # nothing else was running, on any GPU
    repeated: bool = False  # this kernel has stalled or ended a worker before


class Verdict(Enum):
    RETRY = auto()
    INCIDENT = auto()
    RETIRE = auto()
    DOUBT_GPU = auto()
    QUARANTINE = auto()
    TRIAL = auto()


_NOBODYS_FAULT = {Cause.OUTSIDE, Cause.OUT_OF_MEMORY, Cause.OUR_ERROR}
CONVICTING = {
    Cause.MEMORY_FAULT,
    Cause.ILLEGAL_INSTRUCTION,
    Cause.SEGFAULT,
    Cause.STRAY_WRITE,
    Cause.SPOILS,
}


def is_nobodys_fault(death: Death) -> bool:
    return death.cause in _NOBODYS_FAULT or death.solution is None


def verdict(death: Death, history: History) -> Verdict:
    if death.unreaped or death.cause in (Cause.ECC, Cause.UNUSABLE):
        return Verdict.RETIRE
    if is_nobodys_fault(death):
        return Verdict.RETRY
    if history.control_failures:
        keeps_failing = history.control_failures >= MAX_CONTROL_FAILURES
        return Verdict.RETIRE if keeps_failing else Verdict.DOUBT_GPU
    if (death.cause is Cause.RESET or death.together) and not history.alone:
        return Verdict.INCIDENT
    if death.cause in CONVICTING:
        return Verdict.QUARANTINE
    if death.cause is not Cause.WRONG and (history.repeated or history.alone):
        return Verdict.QUARANTINE
    return Verdict.TRIAL
