"""For commands that need workers for a moment, and leave no files behind."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from gemmtune.errors import GemmtuneError
from gemmtune.supervisor.pool import Pool
from gemmtune.worker.messages import Devices, Settings


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """It outlives the block only if an error sends the user to a log in it."""
    folder, is_cited = Path(tempfile.mkdtemp(prefix="gemmtune-")).resolve(), False
    try:
        yield folder
    except GemmtuneError as error:
        is_cited = str(folder) in str(error)
        raise
    finally:
        if not is_cited:
            shutil.rmtree(folder, ignore_errors=True)


def survey(settings: Settings, logs: Path) -> Devices:
    with closing(Pool(settings, logs)) as pool:
        found = pool.survey(lambda: False)
    assert found is not None
    return found
