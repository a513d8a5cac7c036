"""AMD's gfx942 solutions for 2:4 sparse bf16 GEMMs, the only ones for that GPU in Debian."""

import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

from .. import StandinUnavailable
from ..packages import unpack_into
from .entries import Entry, read_table

PACKAGE = "libhipsparselt0"
PATTERN = "TensileLibrary_BB_BB_*_SPA_*_Alik_Bljk_Cijk_Dijk_gfx942.dat"
FILE_NAME = "bf16_tn.dat"


def fetch_into(folder: Path) -> None:
    """Keeps the one table. Packages leave experimental when they move on to sid."""
    reasons = []
    for suite in ("experimental", "sid"):
        with tempfile.TemporaryDirectory(dir=folder) as root:
            try:
                unpack_into(Path(root), suite, [PACKAGE])
            except StandinUnavailable as reason:
                reasons.append(str(reason))
                continue
            if table := min(Path(root).rglob(PATTERN), default=None):
                shutil.move(table, folder / FILE_NAME)
                return
            reasons.append(f"Debian {suite}'s {PACKAGE} has no {PATTERN}")
    raise StandinUnavailable("found no gfx942 solutions to start from:\n" + "\n".join(reasons))


def read_entries(folder: Path) -> list[Entry]:
    table = read_table(folder / FILE_NAME)
    exact, grid = defaultdict(list), defaultdict(list)
    for row in table["library"]["rows"]:
        sizes = exact if row["library"]["distance"] == "Equality" else grid
        for pick in row["library"]["table"]:
            sizes[pick["index"]].append(pick["key"])
    return [
        Entry(solution, tuple(exact[solution["index"]]), tuple(grid[solution["index"]]))
        for solution in table["solutions"]
    ]
