"""The file that `verify --fix` writes."""

from gemmtune.kernel_names import is_same_kernel
from gemmtune.outputs.aiter_rows import HEADER, TunedRow, format_row, join_cells, key_of
from gemmtune.verification.check import Verification
from gemmtune.verification.triage import Judged, Standing


def mended_text(verification: Verification) -> str:
    """The rows in their old order. A bad one that nothing replaces is left to aiter's default."""
    lines, identity = [HEADER], verification.identity
    for judged in verification.rows:
        if (result := judged.result) and identity:
            row = TunedRow(result.shape, result.solution, result.time_us)
            lines.append(format_row(key_of(identity, result.shape), identity.backend, row))
        elif judged.standing is Standing.NOT_CHECKED and not judged.repeats_key:
            lines.append(join_cells(judged.row.cells.values()))
    return "\n".join([*lines, ""])


def remedy(judged: Judged) -> str:
    """What that file holds in place of a bad row."""
    if judged.result is None:
        return "removed"
    solution = judged.result.solution
    listed = judged.row.kernel
    is_namesake = listed == solution.name or is_same_kernel(listed, solution.kernel)
    return "found by name" if is_namesake else "tuned again"
