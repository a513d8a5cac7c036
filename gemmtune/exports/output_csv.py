"""Keeps aiter's tuned CSV up to date without harming the rows that others put there."""

import stat
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from gemmtune.atomic_file import replace_file
from gemmtune.consumers.aiter.rows import (
    COLUMNS,
    HEADER,
    Key,
    format_row,
    has_key,
    join_cells,
    key_of,
    layer_then_m,
    split_cells,
)
from gemmtune.consumers.aiter.tuned_csv import Columns, CsvRow, tuned_rows
from gemmtune.errors import InputError
from gemmtune.gemm import Identity, Shape
from gemmtune.journal.records import Pick
from gemmtune.text.decoding import decode_lines, read_bytes
from gemmtune.text.errors import InputErrors, quoted
from gemmtune.text.table import parse_table

Row = tuple[Shape, Pick]
_Stamp = tuple[int, ...]  # differs after any change to a file

_ADVICE = "The output file was left untouched. Correct it, move it away, or choose another with -o."


class _Spelt(NamedTuple):
    """Kept from one write to the next, since few rows change in between."""

    source: tuple[Identity, Pick]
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
        expected: tuple[Identity, Iterable[Row]] | None = None,
    ) -> None:
        self._path = path
        self._written = written
        self._stamp: _Stamp | None = None
        self._content = b""
        self._found: dict[Key, CsvRow] = {}  # as last read, less the rows known to be ours
        self._displaced: dict[Key, CsvRow] = {}  # foreign rows that ours stand in for
        self._spelt: dict[Shape, _Spelt] = {}
        self._read_if_changed(_text(self._lines(*expected).values()).encode() if expected else b"")

    def without_foreign_row(self, identity: Identity, shapes: Iterable[Shape]) -> list[Shape]:
        self._read_if_changed()
        foreign = self._found = self._foreign_rows(identity)
        return [
            shape
            for shape in shapes
            if not (foreign and has_key(shape) and key_of(identity, shape) in foreign)
        ]

    def write(
        self, identity: Identity, rows: Iterable[Row], replace_foreign: Collection[Shape] = ()
    ) -> int:
        """Makes `rows` our only rows in the file, and returns how many of them it holds."""
        lines = self._lines(identity, rows)
        # Read as late as possible, which leaves the least time to miss another writer's change.
        self._read_if_changed()
        foreign = self._foreign_rows(identity)
        if contested := foreign.keys() & lines.keys():
            replaceable = {key_of(identity, shape) for shape in replace_foreign if has_key(shape)}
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

    def _lines(self, identity: Identity, rows: Iterable[Row]) -> dict[Key, str]:
        lines = {}
        for shape, pick in rows:
            source, spelt = (identity, pick), self._spelt.get(shape)
            if spelt is None or spelt.source != source:
                if not has_key(shape):
                    continue
                key = key_of(identity, shape)
                spelt = _Spelt(source, key, format_row(key, identity.backend, pick))
                self._spelt[shape] = spelt
            lines[spelt.key] = spelt.line
        return {key: lines[key] for key in sorted(lines, key=layer_then_m)}

    def _foreign_rows(self, identity: Identity) -> dict[Key, CsvRow]:
        foreign = {}
        for key, row in self._found.items():
            if not self._is_ours(identity, key, row):
                foreign[key] = row
            elif key in self._displaced:
                foreign[key] = self._displaced[key]
        return foreign

    def _is_ours(self, identity: Identity, key: Key, row: CsvRow) -> bool:
        return row.cells["libtype"] == identity.backend and self._written(
            key, int(row.cells["solidx"])
        )

    def _read_if_changed(self, only_ours: bytes = b"") -> None:
        stamp = self._current_stamp()
        if stamp == self._stamp:
            return
        content = read_bytes(self._path) if stamp else b""
        found = {} if content == only_ours else _rows_to_keep(self._path, content)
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
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _text(lines: Iterable[str]) -> str:
    return "\n".join([HEADER, *lines, ""])


def _rows_to_keep(path: Path, content: bytes) -> dict[Key, CsvRow]:
    """Each with its line as it will be written. Refuses a file that a rewrite would damage."""
    table, errors = parse_table(decode_lines(path, content)), InputErrors()
    # Without any header it is some other file, and its first line says enough.
    for stray in table.remarks if table.sections else table.outside_sections()[:1]:
        cause = "is neither the header of aiter's tuned CSV nor a row under it"
        errors.add_at(path, stray.line, f"{quoted(stray.text)} {cause}")
    rows: dict[Key, CsvRow] = {}
    for row in tuned_rows(path, table, _require_todays_columns, errors):
        clean = [row.cells[column] for column in COLUMNS]
        row = row if split_cells(row.text) == clean else row._replace(text=join_cells(clean))
        if (first := rows.setdefault(row.key(), row)).cells != row.cells:
            cause = f"has the key of line {first.line} with other values; keep one of the two"
            errors.add_at(path, row.line, cause)
    errors.raise_if_any(_ADVICE)
    return rows


def _require_todays_columns(columns: Columns) -> None:
    if "solidx" not in columns and "libtype" not in columns:
        raise ValueError("has no libtype or solidx column, so it is a shape list, not a tuned CSV")
    if missing := ", ".join(column for column in COLUMNS if column not in columns):
        raise ValueError(f"lacks {missing}, as older tuned CSVs do; expected today's 18 columns")
    if extra := [name for name in columns if name not in COLUMNS][:5]:
        names = (
            quoted(name) if name else f"the unnamed column {columns[''] + 1}" for name in extra
        )
        raise ValueError(f"has more than aiter's 18 columns; {', '.join(names)} would be lost")
