"""Writes the profile that aiter's -o2 asks for, which times more solutions than the winner."""

from pathlib import Path

from gemmtune.atomic_file import is_replaceable, replace_file
from gemmtune.choices import Choice, ChoiceTable, Row
from gemmtune.consumers.aiter.rows import HEADER, format_row, join_cells, key_of
from gemmtune.errors import InputError
from gemmtune.journal.files import resolved
from gemmtune.journal.records import Default
from gemmtune.journal.state import State

_MARK = f"{HEADER},workspace_bytes"
# aiter's key leaves out the layout and more, so only `shape` tells every two shapes apart.
_HEADER = f"{_MARK},role,shape"


def check_profile_path(path: Path, output: Path) -> None:
    """Refuses a path at which the profile would replace some other file."""
    if resolved(path) == output or not is_replaceable(path, _MARK):
        raise InputError(f"-o2 {path} would replace a file that is no profile; name another")


def write_profile(path: Path, state: State) -> None:
    """Writes a line for each choice of each row that could be a row of aiter's."""
    assert state.identity
    lines = [_HEADER]
    for row in state.table.rows():
        key, default = key_of(state.identity, row.shape), state.results[row.shape].default
        for choice in _profiled_choices(state.table, row):
            start = format_row(key, state.identity.backend, choice.solution, choice.time_us)
            role = _role(choice, row, default)
            lines.append(
                f"{start},{join_cells([str(choice.workspace_bytes), role, str(row.shape)])}"
            )
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, "\n".join([*lines, ""]), is_locked=False)


def _profiled_choices(table: ChoiceTable, row: Row) -> list[Choice]:
    """Returns the row's winner and its other safe choices, one for each solution."""
    # A choice ahead of the winner is right at this very size only. In aiter's format it would
    # pass for one that can serve a row.
    best = row.at_exact_size[0]
    others = [choice for choice in table.row_choices(row.shape) if choice is not best]
    return list({choice.solution: choice for choice in (row.winner, *others)}.values())


def _role(choice: Choice, row: Row, default: Default | None) -> str:
    roles = []
    if choice.solution == row.winner.solution:
        roles.append("winner")
    if default and choice.solution == default.solution:
        roles.append("default")
    return "+".join(roles) or "small workspace"
