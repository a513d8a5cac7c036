"""What `verify --fix` writes: an output like any other, with its journal and its exports."""

import os
from pathlib import Path

from gemmtune.atomic_file import is_replaceable, replace_file
from gemmtune.backends.kernel_names import is_same_kernel
from gemmtune.consumers.aiter.rows import HEADER, format_row, has_key, join_cells, key_of
from gemmtune.consumers.consumer import ExportOptions
from gemmtune.errors import InputError, StorageError
from gemmtune.exports.folder import plan_exports, write_exports
from gemmtune.journal.files import RunFiles, resolved
from gemmtune.journal.lock import locked
from gemmtune.journal.store import read_state
from gemmtune.verification.check import Verification
from gemmtune.verification.triage import Judged, RowStatus


def check_target(source: Path, target: Path) -> None:
    """Now, and not after minutes of tuning."""
    if target.exists() and target.samefile(source):
        raise InputError(f"--to {target} is FILE itself, which is never changed; name another")
    if target.is_dir() or not os.access(resolved(target).parent, os.W_OK | os.X_OK):
        raise InputError(f"--to {target}: expected a file in a folder that can be written")
    files = RunFiles.of(target)
    if files.journal.exists():
        started = read_state(files).started
        if not (started and started.is_verification):
            raise InputError(f"--to {target} is the output of a tuning run; name another file")
    if not is_replaceable(target, HEADER):
        raise InputError(f"--to {target} exists and is no tuned CSV; name another file")


def write_mended(verification: Verification, source: Path, target: Path) -> None:
    files = RunFiles.of(target)
    with locked(files):
        check_target(source, target)  # a run may have taken the name meanwhile
        if verification.journal:
            replace_file(files.journal, [verification.journal])
        else:
            files.journal.unlink(missing_ok=True)
        replace_file(target, _mended_text(verification))
        if errors := write_exports(plan_exports(verification.state, ExportOptions(files.output))):
            raise StorageError("\n".join(errors))


def _mended_text(verification: Verification) -> str:
    """The rows in their old order. A bad one that nothing replaces is dropped."""
    lines, identity = {"": HEADER}, verification.state.identity
    for judged in verification.rows:
        if (result := judged.result) and identity and has_key(result.shape):
            key = key_of(identity, result.shape)
            lines[str(key)] = format_row(key, identity.backend, result.winner)
        elif judged.status is RowStatus.NOT_CHECKED and not (
            judged.repeats_key or judged.row.is_exact
        ):
            lines[str(len(lines))] = join_cells(judged.row.cells.values())
    return "\n".join([*lines.values(), ""])


def remedy(judged: Judged) -> str:
    """What that file holds in place of a bad row."""
    if judged.result is None:
        return "removed"
    if judged.row.between:
        return "covered again"
    solution = judged.result.solution
    listed = judged.row.kernel
    has_that_name = listed == solution.name or is_same_kernel(listed, solution.kernel)
    return "found by name" if has_that_name else "tuned again"
