"""Mixed faults, with the supervisor killed at every step. Only its journal survives a kill."""

from dataclasses import replace

import pytest

from gemmtune.ipc.messages import Trial, Tune
from gemmtune.journal.files import RunFiles
from gemmtune.journal.lines import FORMAT_VERSION, encode
from gemmtune.journal.records import Cause, Header, Recurrence
from gemmtune.journal.store import open_journal, read_state
from tests.journal.records import quarantined
from tests.journal.test_store import findings, overwrite
from tests.supervisor.faults.faulty_kernels import CAUSES, FaultyKernels
from tests.supervisor.scripted import IDENTITY, MemoryJournal, Scripted, death_in
from tests.supervisor.test_coordinator import once
from tests.support import shape


def journal_of(records):
    journal = MemoryJournal()
    for record in records:
        journal.append(record)
    return journal


def assert_resumes(field):
    rows, banned = field.state.rows(), set(field.state.quarantine)
    settled = {row.shape for row in rows if field.state.is_settled(row.shape, banned)}

    assert field.cross().misses() == []

    assert banned <= field.state.quarantine.keys()
    assert not settled & {job.shape for job in field.jobs if isinstance(job, Tune)}


@pytest.mark.parametrize(("seed", "gpus"), [(0, 1), (1, 3), (2, 8)])
def test_soak_accounts_for_every_shape_and_blames_only_the_faulty(seed, gpus):
    field = FaultyKernels(45, gpus, seed).cross()

    assert field.misses() == [] and field.faults.keys() == CAUSES.keys()
    assert {entry.recurrence for entry in field.state.quarantine.values()} >= set(Recurrence)


@pytest.mark.parametrize("gpus", [1, 3])
def test_supervisor_killed_after_any_record_resumes_and_loses_nothing(gpus):
    records = FaultyKernels(len(CAUSES), gpus, seed=0).cross().journal.records
    for count in range(len(records) + 1):
        assert_resumes(FaultyKernels(len(CAUSES), gpus, 0, journal_of(records[:count])))


def test_journal_cut_at_any_byte_resumes_and_loses_nothing(tmp_path):
    files, before = RunFiles.of(tmp_path / "tuned.csv"), None
    records = FaultyKernels(2, 1, seed=0).cross().journal.records
    whole = b"".join(map(encode, [Header(FORMAT_VERSION, IDENTITY), *records]))
    for size in range(len(whole) + 1):
        overwrite(files, whole[:size])
        # Cuts that leave one state resume alike, so take each line's shortest and longest.
        state = read_state(files)
        if state != before or whole[size : size + 1] == b"\n":
            with open_journal(files) as journal:
                journal.adopt(IDENTITY)
                assert_resumes(FaultyKernels(2, 1, 0, journal))
            written = read_state(files)
            assert findings(written) == findings(journal.state) and not written.damaged_lines
        before = state


def test_victim_is_not_rejected_when_its_spoiler_was_caught_elsewhere_first():
    script = Scripted([shape(1)])
    spoiler = replace(quarantined(script.solutions[5]), cause=Cause.SPOILS, remembered=True)
    script.journal.append(spoiler)

    script.run(once(lambda _, job, it: job and death_in(it, Cause.WRONG, predecessors=(5, 6))))

    assert script.state.row(shape(1)).solution.index == 0 and not script.state.rejected


def test_gpu_retired_after_a_resume_takes_back_what_it_said_before():
    def mishap(cause):
        return lambda device, job, solution: device.number and job and death_in(solution, cause)

    shapes = [shape(1), shape(2)]
    first = Scripted(shapes, gpus=2).run(mishap(Cause.MEMORY_FAULT))
    accusing = next(
        journal
        for count in range(len(first.journal.records))
        if (journal := journal_of(first.journal.records[:count])).state.quarantine
    )
    second = Scripted([*shapes, shape(3), shape(4)], gpus=2)
    second.journal, second.state = accusing, accusing.state

    second.run(mishap(Cause.ECC))

    assert second.state.retired and not second.state.quarantine


@pytest.mark.parametrize(("next_boot_id", "reruns"), [("first", 1), ("second", 0)])
def test_rerun_that_was_due_when_the_machine_went_down_is_not_tried_again(next_boot_id, reruns):
    field = FaultyKernels(1, 1, seed=0).cross("first")
    (entry,) = field.state.quarantine.values()
    until_its_label = field.journal.records[: field.journal.records.index(entry)]

    resumed = FaultyKernels(1, 1, 0, journal_of(until_its_label)).cross(next_boot_id)

    assert sum(isinstance(job, Trial) for job in resumed.jobs) == reruns
    assert resumed.misses() == [] and entry.id in resumed.state.quarantine
