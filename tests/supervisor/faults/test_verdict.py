from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmtune.gemm import Solution
from gemmtune.ipc.messages import Death
from gemmtune.journal.records import Cause
from gemmtune.supervisor.faults.verdict import History, Verdict, verdict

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


DEATHS = st.builds(
    Death,
    cause=st.sampled_from(Cause),
    solution=st.sampled_from([IN_FLIGHT, None]),
    progressed=st.booleans(),
    together=st.booleans(),
    unreaped=st.booleans(),
)
HISTORIES = st.builds(History, st.integers(0, 4), st.booleans(), st.booleans())


@settings(max_examples=400)
@given(DEATHS, HISTORIES)
def test_only_a_kernel_in_flight_on_a_trusted_gpu_is_ever_blamed(death, history):
    decision = verdict(death, history)
    if decision in (Verdict.QUARANTINE, Verdict.TRIAL):
        assert death.solution and not history.control_failures and not death.unreaped
        assert death.cause not in (Cause.OUTSIDE, Cause.OUT_OF_MEMORY, Cause.OUR_ERROR, Cause.ECC)
        assert history.alone or not (death.together or death.cause is Cause.RESET)
    if decision is Verdict.QUARANTINE:
        assert death.cause is not Cause.WRONG
        assert verdict(death, replace(history, repeated=True, alone=True)) is decision
    if history.alone:  # or an incident's trial could start another, without end
        assert decision is not Verdict.INCIDENT
    if decision is Verdict.TRIAL and history.repeated:
        assert death.cause is Cause.WRONG
