"""What aiter's -o2 asks for: the times of more solutions than the winner."""

from dataclasses import replace
from pathlib import Path

from gemmtune.atomic_file import is_replaceable, replace_file
from gemmtune.errors import InputError
from gemmtune.formats.aiter.rows import HEADER, format_row, has_key, key_of
from gemmtune.formats.entries import usable_picks
from gemmtune.journal.state import State

_HEADER = f"{HEADER},workspace_bytes"


def check_profile_path(path: Path, output: Path) -> None:
    if not is_replaceable(path, _HEADER) or path.resolve() == output:
        raise InputError(f"-o2 {path} would replace a file that is no profile; name another")


def write_profile(path: Path, state: State) -> None:
    assert state.identity
    lines = [_HEADER]
    for row in filter(lambda row: has_key(row.shape), state.rows()):
        key = key_of(state.identity, row.shape)
        # In aiter's format, a pick for the exact size would pass for one that can serve a row.
        picks = usable_picks(state, replace(row, exact_size=None))
        for pick in {pick.solution: pick for pick in picks}.values():
            lines.append(f"{format_row(key, state.identity.backend, pick)},{pick.workspace_bytes}")
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, "\n".join([*lines, ""]), is_locked=False)
