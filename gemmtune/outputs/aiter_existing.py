"""Reads the rows already in an output file, and refuses a file that a rewrite would damage."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gemmtune.inputs.cells import parse_boolean, parse_cell, parse_dtype, parse_integer
from gemmtune.inputs.problems import Problems, quoted
from gemmtune.inputs.table import Row, Section, column_id, parse_table
from gemmtune.inputs.text import decode_lines
from gemmtune.outputs.aiter_rows import COLUMNS, TORCH_NAMES, Key, join_cells

ADVICE = "The output file was left untouched. Correct it, move it away, or choose another with -o."

_COLUMN_OF_ID = {column_id(column): column for column in COLUMNS}
_DECIMAL_COLUMNS = ("us", "err_ratio", "tflops", "bw")
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,([0-9]+)([Ee][+-]?[0-9]+)?")


class ExistingRow(NamedTuple):
    """A row of the output file. `text` is its line, in a spelling that aiter matches."""

    key: Key
    libtype: str
    solidx: int
    text: str


def parse_existing_rows(path: Path, content: bytes) -> dict[Key, ExistingRow]:
    """The rows in the file's order, or an InputError that lists what cannot be kept."""
    table = parse_table(decode_lines(path, content))
    problems = Problems()
    strays = sorted(table.remarks + table.headless, key=lambda row: row.line)
    # Without any header it is some other file, and its first line says enough.
    for stray in strays if table.sections else strays[:1]:
        cause = "is neither the header of aiter's tuned CSV nor a row under it"
        problems.add_at(path, stray.line, f"{quoted(stray.text)} {cause}")

    rows: dict[Key, ExistingRow] = {}
    first_lines: dict[Key, int] = {}
    for section in table.sections:
        for line, row in _rows_in(path, section, problems):
            first = rows.setdefault(row.key, row)
            first_line = first_lines.setdefault(row.key, line)
            if first is not row and _cells_of(first.text) != _cells_of(row.text):
                cause = f"has the key of line {first_line} with other values; keep one of the two"
                problems.add_at(path, line, cause)
    problems.raise_if_any(ADVICE)
    return rows


def _rows_in(path: Path, section: Section, problems: Problems) -> Iterator[tuple[int, ExistingRow]]:
    try:
        positions = _column_positions(section)
    except ValueError as error:
        problems.add_at(path, section.header.line, str(error))
        return
    for row in section.rows:
        try:
            cells = section.cells_of(row)
            yield row.line, _existing_row(row, [cells[at] for at in positions], section.delimiter)
        except ValueError as error:
            problems.add_at(path, row.line, str(error))


def _column_positions(section: Section) -> list[int]:
    """Where each of COLUMNS stands in this section."""
    positions: dict[str, int] = {}
    extra = []
    for position, name in enumerate(section.header.cells):
        column = _COLUMN_OF_ID.get(column_id(name))
        if column and column not in positions:
            positions[column] = position
        elif name or any(any(row.cells[position : position + 1]) for row in section.rows):
            extra.append(quoted(name) if name else f"the unnamed column {position + 1}")
    missing = ", ".join(column for column in COLUMNS if column not in positions)
    if "solidx" not in positions and "libtype" not in positions:
        raise ValueError("has no libtype or solidx column, so it is a shape list, not a tuned CSV")
    if missing:
        raise ValueError(f"lacks {missing}, as older tuned CSVs do; expected today's 18 columns")
    if extra:
        raise ValueError(f"has more than aiter's 18 columns; {', '.join(extra[:5])} would be lost")
    return [positions[column] for column in COLUMNS]


def _existing_row(row: Row, ordered_cells: Sequence[str], delimiter: str) -> ExistingRow:
    cells = dict(zip(COLUMNS, ordered_cells, strict=True))

    def integer(column: str) -> int:
        return parse_cell(column, cells[column], parse_integer)

    def boolean(column: str) -> bool:
        return parse_cell(column, cells[column], parse_boolean)

    key = Key(
        gfx=cells["gfx"],
        cu_num=integer("cu_num"),
        m=integer("M"),
        n=integer("N"),
        k=integer("K"),
        bias=boolean("bias"),
        dtype=_torch_name(cells["dtype"]),
        out_dtype=_torch_name(cells["outdtype"]),
        scaled=boolean("scaleAB"),
        preshuffled=boolean("bpreshuffle"),
    )
    solidx = integer("solidx")
    # pandas types whole columns: one 0 among False, or one 77.0, changes every other row too.
    cells.update(zip(COLUMNS, map(str, key), strict=False), solidx=str(solidx))
    for column in _DECIMAL_COLUMNS:
        cells[column] = _with_decimal_point(cells[column], delimiter)
    clean = list(cells.values())
    text = row.text if _cells_of(row.text) == clean else join_cells(clean)
    return ExistingRow(key, cells["libtype"], solidx, text)


def _torch_name(cell: str) -> str:
    try:
        return TORCH_NAMES[parse_dtype(cell)]
    except ValueError:
        return cell  # other tuners know types that we do not


def _with_decimal_point(cell: str, delimiter: str) -> str:
    match = _DECIMAL_COMMA.fullmatch(cell)
    # Semicolons imply decimal commas. Elsewhere 1,234 may be a thousand, and stays as it is.
    if match and (delimiter == ";" or len(match[1]) != 3):
        return cell.replace(",", ".")
    return cell


def _cells_of(text: str) -> list[str]:
    """The cells as aiter would see them, padding included."""
    try:
        return next(csv.reader([text])) if '"' in text else text.split(",")
    except csv.Error:
        return [text]
