"""A journal that somebody deletes or replaces while it is open."""

import shutil
from contextlib import nullcontext

import pytest

from gemmtune.errors import StorageError
from gemmtune.journal.store import open_journal
from tests.exports.journals import tuned, write_journal
from tests.support import shape


@pytest.mark.parametrize("in_batch", [False, True])
def test_a_deleted_journal_stops_the_run_and_comes_back_whole(project, in_batch):
    write_journal(project, tuned(shape(1), 7))
    with open_journal(project.files) as journal:
        shutil.rmtree(project.output.parent)
        batch = journal.batch() if in_batch else nullcontext()
        with pytest.raises(StorageError, match="deleted or moved"), batch:
            journal.append(tuned(shape(2), 7))
        journal.append(tuned(shape(3), 7))
    assert [each.m for each in project.state().results] == [1, 2, 3]


def test_a_file_put_in_its_place_stops_the_run_and_is_left_alone(project):
    write_journal(project, tuned(shape(1), 7))
    with open_journal(project.files) as journal:
        project.files.journal.unlink()
        project.files.journal.write_text("other\n")
        with pytest.raises(StorageError, match="was replaced"):
            journal.append(tuned(shape(2), 7))
    assert project.files.journal.read_text() == "other\n"
