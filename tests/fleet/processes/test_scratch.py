import signal
import sys
from pathlib import Path

import psutil
import pytest

from gemmtune.errors import UnusableDeviceError
from gemmtune.fleet.processes.scratch import scratch_folder
from tests.support import wait_until

_HOLDER = """
import time
from gemmtune.fleet.processes.scratch import scratch_folder
with scratch_folder() as folder:
    (folder / "worker.log").touch()
    time.sleep(60)
"""


def test_the_folder_goes_when_its_owner_is_killed(project):
    (parent := project.folder / "a $b 'c").mkdir()
    run = project.spawn(sys.executable, "-c", _HOLDER, env={"TMPDIR": str(parent)})
    run.wait_until(lambda: list(parent.glob("*/worker.log")))
    psutil.Process(run.pid).send_signal(signal.SIGKILL)
    wait_until(lambda: not list(parent.iterdir()))
    assert parent.is_dir()


@pytest.mark.parametrize("is_cited", [True, False])
def test_the_folder_stays_only_if_an_error_names_it(tmp_path, monkeypatch, is_cited):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(UnusableDeviceError), scratch_folder() as folder:
        raise UnusableDeviceError(f"see {folder if is_cited else Path('elsewhere')}")
    assert folder.exists() == is_cited
