"""The released package, taken from git's history."""

import os
import subprocess
import zipfile
from io import BytesIO
from pathlib import Path

from tests.released import COMMIT
from tests.support import REPOSITORY


class ReleaseUnavailable(Exception):
    pass


def unpack_release(folder: Path) -> dict[str, str]:
    """Returns the variables under which `import gemmtune` finds it, and `tests` is today's."""
    command = ["git", "archive", "--format=zip", COMMIT, "gemmtune"]
    try:
        archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise ReleaseUnavailable(f"this checkout has no git history back to {COMMIT}") from error
    zipfile.ZipFile(BytesIO(archive.stdout)).extractall(folder)
    search_path = filter(None, (str(folder), str(REPOSITORY), os.environ.get("PYTHONPATH")))
    return {"PYTHONPATH": os.pathsep.join(search_path)}
