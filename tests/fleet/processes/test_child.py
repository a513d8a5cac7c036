import shutil

import multiprocess.heap
import psutil
import pytest

from gemmtune.fleet.processes.child import Child
from gemmtune.ipc.messages import Death, Settings
from gemmtune.journal.codes import Cause
from tests.fleet.processes.waiting_role import fault_when_told, start_a_child_and_wait
from tests.supervisor.test_checkpoints import is_gone
from tests.support import wait_until


def test_a_killed_workers_children_end_with_it(tmp_path):
    child = Child(start_a_child_and_wait, Settings(), tmp_path / "log")
    grandchild = psutil.Process(wait_until(lambda: next(child.reports(), None)))

    child.kill(Death(Cause.OUTSIDE))
    child.close(60)

    wait_until(lambda: is_gone(grandchild), patience_s=30)


@pytest.mark.parametrize("deleted", ["before it starts", "after"])
def test_a_faults_message_is_read_although_the_logs_were_deleted(tmp_path, deleted):
    child = Child(fault_when_told, Settings(), tmp_path / "logs" / "log")
    if deleted == "after":
        wait_until(lambda: next(child.reports(), None))
    shutil.rmtree(tmp_path / "logs")
    child.send("go")
    wait_until(child.has_ended)
    assert child.death().cause is Cause.MEMORY_FAULT
    child.close()


def test_a_child_starts_where_shared_memory_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "no-folder").touch()
    monkeypatch.setattr(multiprocess.heap.Arena, "_dir_candidates", [tmp_path / "no-folder"])
    monkeypatch.setattr(multiprocess.heap.BufferWrapper, "_heap", multiprocess.heap.Heap())
    child = Child(fault_when_told, Settings(), tmp_path / "log")
    assert wait_until(lambda: next(child.reports(), None)) == "ready"
    child.kill(Death(Cause.OUTSIDE))
    child.close(60)
