"""Mixed faults, with the supervisor killed at every step. Only its journal survives a kill."""

from functools import partial

import pytest

from gemmtune.journal.codes import Cause
from gemmtune.journal.files import RunFiles
from gemmtune.journal.known_faults import is_worth_remembering
from gemmtune.journal.lines import FORMAT_VERSION, encode
from gemmtune.journal.records import Header, Quarantined
from gemmtune.journal.store import open_journal, read_state
from gemmtune.worker.jobs.job import GoalJob
from gemmtune.worker.jobs.retrial import Retrial
from tests.journal.test_store import findings, overwrite
from tests.supervisor.faults.test_worlds import assert_only_culprits_are_blamed
from tests.supervisor.faults.world import CAUSES, World
from tests.supervisor.scripted import IDENTITY, Scripted, death_in, journal_of
from tests.support import shape

# Not the spoiler: two of them make each other wrong.
MIXED = [kind for kind in CAUSES if kind != "poison"]


def assert_resumes(world, journal):
    world.journal, state = journal, journal.state
    convicted = {entry.id for entry in state.quarantine.values() if entry.is_convicted}
    # The best sound kernel's rows, which nothing can improve or withdraw.
    settled = {
        row.shape
        for row in state.row_results()
        if row.solution not in world.kinds and convicted.issuperset(row.search.skipped)
    }

    assert_only_culprits_are_blamed(world.run())

    assert convicted <= state.quarantine.keys()
    assert not settled & {job.shape for job in world.jobs if isinstance(job, GoalJob)}


@pytest.mark.parametrize(("seed", "gpus"), [(0, 1), (1, 3), (2, 8)])
def test_soak_accounts_for_every_shape_and_blames_only_the_faulty(seed, gpus):
    world = World(seed, gpus, shapes=15, kernels=100, faulty=[*MIXED * 4, "poison"]).run()

    assert_only_culprits_are_blamed(world)
    assert {entry.cause for entry in world.state.quarantine.values()} == {*CAUSES.values()}


@pytest.mark.parametrize("gpus", [1, 3])
def test_supervisor_killed_after_any_record_resumes_and_loses_nothing(gpus):
    new_world = partial(World, 0, gpus, shapes=3, kernels=24, faulty=CAUSES)
    records = new_world().run().journal.records
    for count in range(len(records) + 1):
        assert_resumes(new_world(), journal_of(records[:count]))


def test_journal_cut_at_any_byte_resumes_and_loses_nothing(tmp_path):
    files, before = RunFiles.of(tmp_path / "tuned.csv"), None
    new_world = partial(World, shapes=1, kernels=6, faulty=["abort", "wrong"])
    records = new_world().run().journal.records
    whole = b"".join(map(encode, [Header(FORMAT_VERSION, IDENTITY), *records]))
    for size in range(len(whole) + 1):
        overwrite(files, whole[:size])
        # Cuts that leave one state resume alike, so take each line's shortest and longest.
        state = read_state(files)
        if state != before or whole[size : size + 1] == b"\n":
            with open_journal(files) as journal:
                journal.adopt(IDENTITY)
                assert_resumes(new_world(), journal)
            written = read_state(files)
            assert findings(written) == findings(journal.state) and not written.damaged_lines
        before = state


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


@pytest.mark.parametrize("first_cause", [Cause.RESET, Cause.DEADLINE, Cause.EXIT])
def test_conviction_names_the_fault_of_the_retrial_not_a_mishap_before_it(first_cause):
    causes = iter([first_cause])

    def mishap(device, job, solution):
        if solution and solution.index == 0:
            cause = next(causes, Cause.MEMORY_FAULT)
            return death_in(solution, cause, message=cause.name)
        return None

    (entry,) = Scripted([shape(8)]).run(mishap).state.quarantine.values()

    assert (entry.cause, entry.message) == (Cause.MEMORY_FAULT, "MEMORY_FAULT")
    assert entry.is_convicted and is_worth_remembering(entry) and not entry.spares_smaller_shapes


@pytest.mark.parametrize(("next_boot_id", "is_retried"), [("first", True), ("second", False)])
def test_retrial_that_was_due_when_the_machine_went_down_is_not_run(next_boot_id, is_retried):
    new_world = partial(World, shapes=1, faulty=["abort"])
    records = new_world().run(boot_id="first").journal.records
    entry = next(record for record in records if isinstance(record, Quarantined))
    resumed = new_world()
    resumed.journal = journal_of(records[: records.index(entry) + 1])

    resumed.run(boot_id=next_boot_id)

    assert any(isinstance(job, Retrial) for job in resumed.jobs) == is_retried
    assert resumed.state.row_results() and list(resumed.state.quarantine) == [entry.id]
