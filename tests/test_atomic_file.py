import errno
import os
import stat

import pytest

from gemmtune.atomic_file import replace_file
from gemmtune.errors import StorageError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuned.csv"


def test_replaced_file_keeps_its_permissions(path):
    path.write_text("old")
    path.chmod(0o604)
    replace_file(path, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o604)


def test_new_file_follows_the_umask_and_clears_a_killed_runs_leftover(path):
    path.with_name(".tuned.csv.tmp").touch(mode=0o600)
    umask = os.umask(0o027)
    try:
        replace_file(path, "new")
    finally:
        os.umask(umask)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert list(path.parent.iterdir()) == [path]


def test_content_is_synced_before_the_rename_and_the_folder_after(path, monkeypatch):
    path.write_text("old")
    syncs = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: syncs.append((stat.S_ISDIR(os.fstat(fd).st_mode), path.read_text()))
    )
    replace_file(path, "new")
    assert syncs == [(False, "old"), (True, "new")]


def test_full_disk_leaves_the_old_file_and_no_litter(path, monkeypatch):
    def no_space(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(StorageError, match=r"tuned\.csv: cannot be written: No space left"):
        replace_file(path, "new")
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_symbolic_link_is_followed(path):
    link = path.with_name("link.csv")
    link.symlink_to(path)
    replace_file(link, "new")
    assert link.is_symlink() and path.read_text() == "new"


def test_pipe_is_not_replaced(path):
    os.mkfifo(path)
    with pytest.raises(StorageError, match="not a regular file"):
        replace_file(path, "new")
    assert path.is_fifo()
