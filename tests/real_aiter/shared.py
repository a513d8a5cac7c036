"""One aiter for all the tests that only ask it about files, since each start imports torch."""

import atexit
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from gemmtune.consumers.aiter.rows import Key
from tests.real_aiter.client import Aiter
from tests.real_aiter.installation import install


@cache
def shared_aiter() -> Aiter:
    """On gfx942 with 304 CUs. Do not change its files."""
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    site = until_exit.enter_context(tempfile.TemporaryDirectory(prefix="aiter-"))
    return until_exit.enter_context(install(Path(site)))


def loaded_by_aiter(path: Path) -> dict[Key, dict]:
    """Each row's other eight cells, as aiter typed them. It raises if a key has two rows.

    The two columns that only later releases have in their key are put there too.
    """
    return {
        Key(cells.pop("gfx"), *key, cells.pop("bpreshuffle")): cells
        for key, cells in shared_aiter().load(path).items()
    }
