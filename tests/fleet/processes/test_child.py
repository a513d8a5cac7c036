import psutil

from gemmtune.fleet.processes.child import Child
from gemmtune.ipc.messages import Death, Settings
from gemmtune.journal.records import Cause
from tests.fleet.processes.waiting_role import start_a_child_and_wait
from tests.supervisor.test_checkpoints import is_gone
from tests.support import wait_until


def test_a_killed_workers_children_end_with_it(tmp_path):
    child = Child(start_a_child_and_wait, Settings(), tmp_path / "log")
    grandchild = psutil.Process(wait_until(lambda: next(child.reports(), None)))

    child.kill(Death(Cause.OUTSIDE))
    child.close(60)

    wait_until(lambda: is_gone(grandchild), patience_s=30)
