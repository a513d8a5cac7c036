import pytest

from gemmtune.gemm import Solution
from gemmtune.supervisor.verdict import Death, History, Verdict, verdict
from gemmtune.worker.messages import Cause

IN_FLIGHT = Solution(7, "solution", "kernel")
ALONE, REPEATED = History(alone=True), History(repeated=True)


@pytest.mark.parametrize(
    ("cause", "circumstances", "history", "expected"),
    [
        (Cause.OUTSIDE, {}, REPEATED, Verdict.RETRY),
        (Cause.OUT_OF_MEMORY, {}, ALONE, Verdict.RETRY),
        (Cause.OUR_ERROR, {}, History(), Verdict.RETRY),
        (Cause.MEMORY_FAULT, {"solution": None}, History(), Verdict.RETRY),
        (Cause.RESET, {}, History(), Verdict.INCIDENT),
        (Cause.MEMORY_FAULT, {"together": True}, History(), Verdict.INCIDENT),
        (Cause.RESET, {}, ALONE, Verdict.QUARANTINE),
        (Cause.ECC, {}, History(), Verdict.RETIRE),
        (Cause.UNUSABLE, {"solution": None}, History(), Verdict.RETIRE),
        (Cause.DEADLINE, {"unreaped": True}, History(), Verdict.RETIRE),
        (Cause.MEMORY_FAULT, {}, History(control_failures=2), Verdict.DOUBT_GPU),
        (Cause.WRONG, {}, History(control_failures=3), Verdict.RETIRE),
        (Cause.MEMORY_FAULT, {}, History(), Verdict.QUARANTINE),
        (Cause.ILLEGAL_INSTRUCTION, {}, History(), Verdict.QUARANTINE),
        (Cause.SEGFAULT, {}, History(), Verdict.QUARANTINE),
        (Cause.STRAY_WRITE, {}, History(), Verdict.QUARANTINE),
        (Cause.SPOILS, {}, History(), Verdict.QUARANTINE),
        (Cause.DEADLINE, {}, History(), Verdict.TRIAL),
        (Cause.EXIT, {}, History(), Verdict.TRIAL),
        (Cause.DEADLINE, {}, REPEATED, Verdict.QUARANTINE),
        (Cause.EXIT, {}, REPEATED, Verdict.QUARANTINE),
        (Cause.WRONG, {}, REPEATED, Verdict.TRIAL),
    ],
)
def test_death_gets_its_verdict(cause, circumstances, history, expected):
    assert verdict(Death(cause, **{"solution": IN_FLIGHT} | circumstances), history) is expected
