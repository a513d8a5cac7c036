"""Keeps aiter's tuned CSV up to date without harming the rows that others put there."""

import stat
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from gemmtune.errors import InputError
from gemmtune.gemm import Identity, Shape, Solution
from gemmtune.inputs.text import read_bytes
from gemmtune.outputs.aiter_existing import ExistingRow, parse_existing_rows
from gemmtune.outputs.aiter_rows import (
    COLUMNS,
    HEADER,
    Key,
    TunedRow,
    format_row,
    key_of,
    layer_then_m,
)
from gemmtune.outputs.atomic import replace_file

__all__ = ["COLUMNS", "Key", "TunedCsv", "TunedRow", "key_of"]


class _Stamp(NamedTuple):
    """Differs after any change to a file."""

    inode: int
    size_bytes: int
    modified_ns: int
    changed_ns: int


class _Spelt(NamedTuple):
    """Kept from one write to the next, since few rows change in between."""

    source: tuple[Identity, Solution, float]
    key: Key
    line: str


class TunedCsv:
    """The output file. A bad one raises InputError, here or whenever it is read again.

    `written(key, solidx)` says whether gemmtune ever wrote that row, as an earlier winner too.
    A row is ours if so and if its libtype is the identity's backend; every other row is foreign.
    `expected` is what was probably written last. A file with just those rows needs no parsing.
    """

    def __init__(
        self,
        path: Path,
        written: Callable[[Key, int], bool],
        expected: tuple[Identity, Iterable[TunedRow]] | None = None,
    ) -> None:
        self._path = path
        self._written = written
        self._stamp: _Stamp | None = None
        self._content = b""
        self._found: dict[Key, ExistingRow] = {}  # as last read, less the rows known to be ours
        self._displaced: dict[Key, ExistingRow] = {}  # foreign rows that ours stand in for
        self._spelt: dict[Shape, _Spelt] = {}
        self._read_if_changed(_text(self._lines(*expected).values()).encode() if expected else b"")

    def has_foreign_row(self, identity: Identity, shape: Shape) -> bool:
        """Also true while our row displaces the foreign one."""
        return not self.without_foreign_row(identity, [shape])

    def without_foreign_row(self, identity: Identity, shapes: Iterable[Shape]) -> list[Shape]:
        self._read_if_changed()
        foreign = self._found = self._foreign_rows(identity)
        return [
            shape
            for shape in shapes
            if not (foreign and shape.is_plain_linear and key_of(identity, shape) in foreign)
        ]

    def write(
        self, identity: Identity, rows: Iterable[TunedRow], replace_foreign: Collection[Shape] = ()
    ) -> int:
        """Makes `rows` our only rows in the file, and returns how many of them it holds."""
        lines = self._lines(identity, rows)
        # Read as late as possible, which leaves the least time to miss another writer's change.
        self._read_if_changed()
        foreign = self._foreign_rows(identity)
        if contested := foreign.keys() & lines.keys():
            replaceable = {
                key_of(identity, shape) for shape in replace_foreign if shape.is_plain_linear
            }
            for key in contested - replaceable:
                del lines[key]
        kept = [row.text for key, row in foreign.items() if key not in lines]

        text = _text([*kept, *lines.values()])
        content = text.encode()
        if content != self._content:
            replace_file(self._path, text)
            self._stamp, self._content = self._current_stamp(), content
        self._found = foreign
        self._displaced = {key: row for key, row in foreign.items() if key in lines}
        return len(lines)

    def _lines(self, identity: Identity, rows: Iterable[TunedRow]) -> dict[Key, str]:
        lines = {}
        for row in rows:
            source, spelt = (identity, row.solution, row.time_us), self._spelt.get(row.shape)
            if spelt is None or spelt.source != source:
                if not row.shape.is_plain_linear:
                    continue
                key = key_of(identity, row.shape)
                spelt = _Spelt(source, key, format_row(key, identity.backend, row))
                self._spelt[row.shape] = spelt
            lines[spelt.key] = spelt.line
        return {key: lines[key] for key in sorted(lines, key=layer_then_m)}

    def _foreign_rows(self, identity: Identity) -> dict[Key, ExistingRow]:
        foreign = {}
        for key, row in self._found.items():
            if not self._is_ours(identity, row):
                foreign[key] = row
            elif key in self._displaced:
                foreign[key] = self._displaced[key]
        return foreign

    def _is_ours(self, identity: Identity, row: ExistingRow) -> bool:
        return row.libtype == identity.backend and self._written(row.key, row.solidx)

    def _read_if_changed(self, only_ours: bytes = b"") -> None:
        stamp = self._current_stamp()
        if stamp == self._stamp:
            return
        content = read_bytes(self._path) if stamp else b""
        found = {} if content == only_ours else parse_existing_rows(self._path, content)
        self._stamp, self._content, self._found = stamp, content, found

    def _current_stamp(self) -> _Stamp | None:
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"{self._path}: cannot be read: {error.strerror}") from error
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
            raise InputError(f"{self._path}: is {kind}; name a regular file with -o")
        return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _text(lines: Iterable[str]) -> str:
    return "\n".join([HEADER, *lines, ""])
