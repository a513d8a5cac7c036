"""Today's commands read from a release's files the facts that the release itself read."""

import shutil

import pytest

from tests.released import KNOWN_FAULTS, OUTPUTS
from tests.released.stored import EXPORTED_FAULTS, JOURNAL, OUTPUT, Stored

WITH_FAULTS = [name for name in OUTPUTS if name.endswith("/faults")]


@pytest.mark.parametrize("name", OUTPUTS)
def test_output_opens_whole_and_reading_changes_no_file(name, project):
    stored = Stored(name, project)
    expected = stored.expected()

    found = stored.output_facts()

    assert found["status"]["damaged_lines"] == []
    # A later release may add fields.
    found["status"] = {field: found["status"][field] for field in expected["status"]}
    assert found == expected
    assert stored.changed_files() == []


@pytest.mark.parametrize("name", WITH_FAULTS)
def test_releasing_one_kernel_appends_to_the_journal_and_loses_nothing_else(name, project):
    stored = Stored(name, project)
    expected = stored.expected()
    released, _ = expected["quarantine"].popitem()

    stored.gemmtune("quarantine", OUTPUT, "--release", released)

    found = stored.output_facts()
    assert found["status"]["damaged_lines"] == []
    for part in ("quarantine", "rows", "exports"):
        assert found[part] == expected[part]
    journal = (stored.folder / JOURNAL).read_bytes()
    assert journal.startswith((stored.original / JOURNAL).read_bytes())


@pytest.mark.parametrize("name", KNOWN_FAULTS)
def test_known_faults_are_listed_and_left_unchanged(name, project):
    stored = Stored(name, project)

    assert stored.known_faults() == stored.expected()
    assert stored.changed_files() == []


@pytest.mark.parametrize("name", KNOWN_FAULTS)
def test_releasing_one_known_fault_keeps_the_others(name, project):
    stored = Stored(name, project)
    expected = stored.expected()
    released, _ = expected.popitem()

    stored.gemmtune("quarantine", "--release", released)

    assert expected and stored.known_faults() == expected


@pytest.mark.parametrize("name", KNOWN_FAULTS)
def test_exported_faults_are_imported_on_a_machine_that_knows_none(name, project):
    stored = Stored(name, project)
    shutil.rmtree(stored.folder / "state")

    stored.gemmtune("quarantine", "--import", EXPORTED_FAULTS)

    assert stored.known_faults() == stored.expected()


@pytest.mark.parametrize("name", KNOWN_FAULTS)
def test_known_faults_survive_an_export_over_the_old_one(name, project):
    stored = Stored(name, project)

    stored.gemmtune("quarantine", "--export", EXPORTED_FAULTS)
    shutil.rmtree(stored.folder / "state")
    stored.gemmtune("quarantine", "--import", EXPORTED_FAULTS)

    assert stored.known_faults() == stored.expected()
