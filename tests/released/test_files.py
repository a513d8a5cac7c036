"""Today's commands give for the release's files what the release gave."""

import json
import shutil
from dataclasses import dataclass

import pytest

from tests.released import FIXTURES, OUTPUTS
from tests.released.intended_changes import (
    with_corrected_advice,
    without_hint,
    without_intended_changes,
)
from tests.released.observe import Copy


@dataclass
class Expected:
    as_written: dict
    after_release: dict


def expected(name: str) -> Expected:
    parts = json.loads((FIXTURES / name / "expected.json").read_text())
    return Expected(parts["as written"], parts["as written"] | parts["changed by a release"])


def without_new_fields(now, before):
    if isinstance(now, dict) and isinstance(before, dict):
        return {key: without_new_fields(now[key], before[key]) for key in before if key in now}
    if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        return list(map(without_new_fields, now, before))
    return now


def assert_gives(now: dict, before: dict) -> None:
    now, before = without_hint(without_intended_changes(now)), without_hint(before)
    if "exported files" in before and "aiter.csv" not in before["exported files"]:
        # The release wrote none where it would have had the output's rows, and named the output.
        assert now["exported files"].pop("aiter.csv")
        now["export"] = [line.replace(".csv.exports/aiter.csv", ".csv") for line in now["export"]]
    for command, given in with_corrected_advice(before).items():
        seen = without_new_fields(now[command], given) if "--json" in command else now[command]
        assert seen == given, command


def changed_files(copy: Copy, name: str) -> list[str]:
    originals = (path for path in (FIXTURES / name).rglob("*") if path.is_file())
    return [
        path.name
        for path in originals
        if (copy.folder / path.relative_to(FIXTURES / name)).read_bytes() != path.read_bytes()
    ]


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: Copy(FIXTURES / name, tmp_path / name)


@pytest.mark.parametrize("name", OUTPUTS)
def test_commands_give_what_they_gave_and_change_no_file(copy_of, name):
    copy = copy_of(name)

    assert_gives(copy.observe_output(), expected(name).as_written)
    assert not changed_files(copy, name)


@pytest.mark.parametrize("name", OUTPUTS)
def test_journal_opened_for_writing_loses_nothing(copy_of, name):
    copy = copy_of(name)

    copy.release_last_entry(copy.output)

    assert_gives(copy.observe_output(), expected(name).after_release)


def test_remembered_faults_are_listed_and_left_unchanged(copy_of):
    copy = copy_of("remembered")

    assert_gives(copy.observe_quarantine(), expected("remembered").as_written)
    assert not changed_files(copy, "remembered")


def test_releasing_one_remembered_fault_keeps_the_others(copy_of):
    copy = copy_of("remembered")

    copy.release_last_entry()

    assert_gives(copy.observe_quarantine(), expected("remembered").after_release)


def test_exported_faults_are_imported_on_a_machine_that_knows_none(copy_of):
    copy = copy_of("remembered")
    shutil.rmtree(copy.folder / "state")

    copy.gemmtune("quarantine", "--import", copy.folder / "exported.jsonl")

    assert_gives(copy.observe_quarantine(), expected("remembered").as_written)


def test_remembered_faults_survive_an_export_over_the_old_one(copy_of):
    copy = copy_of("remembered")

    copy.gemmtune("quarantine", "--export", copy.folder / "exported.jsonl")
    shutil.rmtree(copy.folder / "state")
    copy.gemmtune("quarantine", "--import", copy.folder / "exported.jsonl")

    assert_gives(copy.observe_quarantine(), expected("remembered").as_written)
