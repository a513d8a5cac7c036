"""Reads aiter's tuned CSV, of any generation and however it was saved."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from gemmtune.consumers.aiter.rows import COLUMNS, Cells, Key, implied_gfx
from gemmtune.gemm import TORCH_NAMES
from gemmtune.text.cells import parse_boolean, parse_cell, parse_dtype, parse_integer
from gemmtune.text.errors import InputErrors, quoted
from gemmtune.text.table import Row, Section, Table, column_id

EXPECTED = "expected aiter's tuned CSV, with the columns M,N,K,dtype,libtype,solidx"

_COLUMN_OF_ID = {column_id(column): column for column in COLUMNS} | {"soltimes": "us"}
_FIGURES = ("us", "err_ratio", "tflops", "bw")
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,([0-9]+)([Ee][+-]?[0-9]+)?")

Columns = Mapping[str, int]  # positions by name; "" is a column with cells and no name


class CsvRow(NamedTuple):
    line: int
    text: str
    cells: Cells  # the columns that the file has, named and spelt as aiter matches them

    def key(self, running_gfx: str = "", running_cu_num: int | None = None) -> Key:
        cells = self.cells
        cu_num = (
            running_cu_num if running_cu_num and "cu_num" not in cells else int(cells["cu_num"])
        )
        m, n, k = (int(cells[name]) for name in ("M", "N", "K"))
        bias, *rest = (cells.get(name) == "True" for name in ("bias", "scaleAB", "bpreshuffle"))
        gfx = cells.get("gfx") or implied_gfx(cu_num, running_gfx)
        return Key(gfx, cu_num, m, n, k, bias, cells["dtype"], cells["outdtype"], *rest)


def tuned_rows(
    path: Path, table: Table, check_columns: Callable[[Columns], object], errors: InputErrors
) -> Iterator[CsvRow]:
    """`check_columns` raises ValueError for a header that the caller cannot use."""
    for row in table.headless if table.sections else ():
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
