from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from gemmtune.gemm import Solution, kernel_id
from gemmtune.journal.lines import LineReader, encode
from gemmtune.journal.records import Failed, Pick, Quarantined, Released, Screened, Tuned
from gemmtune.journal.state import State
from tests.journal.records import GPU, RECORDS, TUNED, quarantined

SOLUTION_IDS = st.integers(-(2**31), 2**63 - 1) | st.text()
SOLUTIONS = st.builds(Solution, SOLUTION_IDS, st.text(), st.text())
TIMES = st.floats(0, 1e12)
ANY_RECORD = st.one_of(
    st.builds(Failed, st.just(TUNED), st.text()),
    st.builds(
        Screened, st.just(TUNED), st.just(GPU), st.lists(st.tuples(SOLUTION_IDS, TIMES)).map(tuple)
    ),
    st.builds(Tuned, st.just(TUNED), st.just(GPU), st.builds(Pick, SOLUTIONS, TIMES)),
    st.builds(lambda s, text: replace(quarantined(s), message=text), SOLUTIONS, st.text()),
)


@given(ANY_RECORD)
def test_every_line_of_a_record_reads_back_as_it(record):
    assert {
        LineReader().decode(line) == record for line in encode(record).split(b"\n") if line
    } == {True}


@given(st.sampled_from(RECORDS), st.integers(0, 700), st.integers(0, 9), st.binary(max_size=9))
def test_damage_never_turns_a_record_into_another(record, start, length, junk):
    line = encode(record).partition(b"\n")[0]
    start %= len(line)
    assert LineReader().decode(line[:start] + junk + line[start + length :]) in (None, record)


WINNER = Solution(9, "s9", "k9")
ABOUT_WINNER = [
    Tuned(TUNED, GPU, Pick(WINNER, 1.0)),
    quarantined(WINNER),
    Released(kernel_id(WINNER.kernel), "released"),
]


@given(st.lists(st.sampled_from([*RECORDS, *ABOUT_WINNER * 3]), max_size=30))
def test_in_any_order_a_quarantine_holds_until_its_release_and_keeps_its_kernel_out(records):
    state, held = State(), set()
    for record in records:
        state.apply(record)
        if isinstance(record, Quarantined | Released):
            (held.add if isinstance(record, Quarantined) else held.discard)(record.id)
        assert state.quarantine.keys() == held
        assert held.isdisjoint(kernel_id(row.solution.kernel) for row in state.row_results())
