"""Reads aiter's tuned CSV, of any generation and however it was saved."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gemmtune.consumers.aiter.rows import COLUMNS, Cells, Key, implied_gfx
from gemmtune.gemm import TORCH_NAMES
from gemmtune.text.cells import parse_boolean, parse_cell, parse_dtype, parse_integer
from gemmtune.text.errors import InputErrors, quoted
from gemmtune.text.table import Row, Section, Table, column_id, parse_table

EXPECTED = "expected aiter's tuned CSV, with the columns M,N,K,dtype,libtype,solidx"

_REQUIRED = ("bias", "dtype", "outdtype", "scaleAB", "libtype", "solidx")
_COLUMN_OF_ID = {column_id(column): column for column in COLUMNS} | {"soltimes": "us"}
_FIGURES = ("us", "err_ratio", "tflops", "bw")
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,([0-9]+)([Ee][+-]?[0-9]+)?")

Columns = Mapping[str, int]  # positions by name; "" is a column with cells and no name


class CsvRow(NamedTuple):
    """This is one row of a tuned CSV, with its line number and its text as it was found."""

    line: int
    text: str
    cells: Cells  # the columns that the file has, named and spelt as aiter matches them

    def key(self, running_gfx: str = "", running_cu_num: int | None = None) -> Key:
        """Returns the row's key. The running GPU fills in the columns that older tables lack."""
        cells = self.cells
        if running_cu_num and "cu_num" not in cells:
            cu_num = running_cu_num
        else:
            cu_num = int(cells["cu_num"])
        return Key(
            gfx=cells.get("gfx") or implied_gfx(cu_num, running_gfx),
            cu_num=cu_num,
            m=int(cells["M"]),
            n=int(cells["N"]),
            k=int(cells["K"]),
            bias=cells.get("bias") == "True",
            dtype=cells["dtype"],
            out_dtype=cells["outdtype"],
            scaled=cells.get("scaleAB") == "True",
            preshuffled=cells.get("bpreshuffle") == "True",
        )


def keyed_rows(
    path: Path, lines: Sequence[str], gfx: str, cu_num: int | None = None
) -> list[tuple[Key, CsvRow]]:
    """Returns the rows of a table that aiter could serve from, which may have further columns.

    Given `cu_num`, the table may lack that column, as those up to v0.1.4 do.
    """
    required = _REQUIRED if cu_num else ("cu_num", *_REQUIRED)
    table, errors = parse_table(lines), InputErrors()
    if any(map(str.strip, lines)):
        table.require_header(path, EXPECTED)
    rows = list(tuned_rows(path, table, partial(require_columns, required), errors))
    errors.raise_if_any()
    return [(row.key(gfx, cu_num), row) for row in rows]


def tuned_rows(
    path: Path, table: Table, check_columns: Callable[[Columns], object], errors: InputErrors
) -> Iterator[CsvRow]:
    """Yields the table's readable rows, and adds an error for each of the others.

    `check_columns` raises ValueError for a header that the caller cannot use.
    """
    if not table.sections:
        return
    for row in table.headless:
        errors.add_at(path, row.line, f"{quoted(row.text)} is above the header; move it below")
    for section in table.sections:
        try:
            check_columns(columns := columns_of(section))
        except ValueError as error:
            errors.add_at(path, section.header.line, str(error))
            continue
        for row in section.rows:
            try:
                yield CsvRow(row.line, row.text, _cells(section, row, columns))
            except ValueError as error:
                errors.add_at(path, row.line, str(error))


def columns_of(section: Section) -> Columns:
    """Returns the position of each column, under the name that aiter gives it today."""
    columns: dict[str, int] = {}
    for position, name in enumerate(section.header.cells):
        if name or any(any(row.cells[position : position + 1]) for row in section.rows):
            column = _COLUMN_OF_ID.get(column_id(name), name)
            if columns.setdefault(column, position) != position and column in COLUMNS:
                raise ValueError(f"the header has the column {column} twice; remove one")
    return columns


def require_columns(names: Iterable[str], columns: Columns) -> None:
    if missing := [name for name in names if name not in columns]:
        raise ValueError(f"there is no column {' or '.join(missing)}; {EXPECTED}")


def _cells(section: Section, row: Row, columns: Columns) -> Cells:
    written = section.cells_of(row)
    cells = {name: written[position] for name, position in columns.items() if name}
    # pandas types whole columns: one 0 among False, or one 77.0, changes every other row too.
    for name, cell in cells.items():
        if name in _PARSERS:
            cells[name] = str(parse_cell(name, cell, _PARSERS[name]))
        elif name in _FIGURES:
            cells[name] = _with_decimal_point(cell, section.delimiter)
    return cells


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


_PARSERS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("cu_num", "M", "N", "K", "solidx"), parse_integer),
    **dict.fromkeys(("bias", "scaleAB", "bpreshuffle"), parse_boolean),
    **dict.fromkeys(("dtype", "outdtype"), _torch_name),
}
