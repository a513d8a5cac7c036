"""What aiter's -o2 asks for: the times of more solutions than the winner."""

from dataclasses import replace
from pathlib import Path

from gemmtune.atomic_file import is_replaceable, replace_file
from gemmtune.consumers.aiter.rows import HEADER, format_row, join_cells, key_of
from gemmtune.errors import InputError
from gemmtune.journal.files import resolved
from gemmtune.journal.records import Pick, Tuned
from gemmtune.journal.state import State

_MARK = f"{HEADER},workspace_bytes"
# aiter's key leaves out the layout and more, so only `shape` tells every two shapes apart.
_HEADER = f"{_MARK},role,shape"


def check_profile_path(path: Path, output: Path) -> None:
    if resolved(path) == output or not is_replaceable(path, _MARK):
        raise InputError(f"-o2 {path} would replace a file that is no profile; name another")


def write_profile(path: Path, state: State) -> None:
    assert state.identity
    lines = [_HEADER]
    for row in state.row_results():
        key = key_of(state.identity, row.shape)
        # In aiter's format, a pick for the exact size would pass for one that can serve a row.
        choices = replace(row, exact_size=None).as_row().at_exact_size
        usable = (each for each in choices if state.table.may_serve(row.shape, each.solution))
        for choice in {each.solution: each for each in usable}.values():
            pick = Pick(choice.solution, choice.time_us, choice.workspace_bytes)
            more = join_cells([str(pick.workspace_bytes), _role(row, pick), str(row.shape)])
            lines.append(f"{format_row(key, state.identity.backend, pick)},{more}")
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, "\n".join([*lines, ""]), is_locked=False)


def _role(row: Tuned, pick: Pick) -> str:
    roles = {"winner": row.winner, "default": row.default}
    found = [role for role, each in roles.items() if each and each.solution == pick.solution]
    return "+".join(found) or "small workspace"
