"""What aiter's -o2 asks for: the times of more solutions than the winner."""

from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.inputs.text import read_bytes
from gemmtune.journal.state import State
from gemmtune.outputs.aiter_rows import HEADER, TunedRow, format_row, key_of
from gemmtune.outputs.atomic import replace_file
from gemmtune.outputs.entries import standing_picks

_HEADER = f"{HEADER},workspace_bytes"


def check_profile_path(path: Path, output: Path) -> None:
    is_other = path.exists() and not (
        path.is_file() and read_bytes(path).startswith(_HEADER.encode())
    )
    if is_other or path.resolve() == output:
        raise InputError(f"-o2 {path} would replace a file that is no profile; name another")


def write_profile(path: Path, state: State) -> None:
    assert state.identity
    lines = [_HEADER]
    for row in filter(lambda row: row.shape.is_plain_linear, state.rows()):
        key = key_of(state.identity, row.shape)
        for pick in {pick.solution: pick for pick in standing_picks(state, row)}.values():
            timed = TunedRow(row.shape, pick.solution, pick.time_us)
            lines.append(f"{format_row(key, state.identity.backend, timed)},{pick.workspace_bytes}")
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, "\n".join([*lines, ""]), is_locked=False)
