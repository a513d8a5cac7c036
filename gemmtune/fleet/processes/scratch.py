"""Makes a temporary folder that is removed even if this process is killed."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gemmtune.errors import GemmtuneError

# Its input ends with no line only if we die. Workers may write for a moment longer.
_REMOVER = 'read line || { sleep 1; rm -rf -- "$0"; }'


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a new folder, which outlives the block only if an error names a log in it."""
    folder, is_cited = Path(tempfile.mkdtemp(prefix="gemmtune-")).resolve(), False
    remover = subprocess.Popen(
        ["/bin/sh", "-c", _REMOVER, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield folder
    except GemmtuneError as error:
        is_cited = str(folder) in str(error)
        raise
    finally:
        if not is_cited:
            shutil.rmtree(folder, ignore_errors=True)
        remover.communicate(b"\n")
