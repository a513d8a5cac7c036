"""The rows of anybody's tuned CSV, as rows of today's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gemmtune.consumers.aiter.rows import COLUMNS
from gemmtune.consumers.aiter.tuned_csv import (
    EXPECTED,
    Columns,
    CsvRow,
    columns_of,
    require_columns,
    tuned_rows,
)
from gemmtune.gemm import Scale, Shape
from gemmtune.inputs.call import UntunableError
from gemmtune.inputs.lists.shape_columns import call_of, column_positions
from gemmtune.inputs.read_options import ReadOptions
from gemmtune.journal.state import State
from gemmtune.sizes import Runs
from gemmtune.text.cells import parse_cell, parse_dimension
from gemmtune.text.errors import InputErrors, quoted
from gemmtune.text.table import Section, parse_table

_ABSENT = {"splitK": "0", "kernelName": ""} | dict.fromkeys(
    ("us", "err_ratio", "tflops", "bw"), "0.0"
)
_NO_NAME = ("", "nan", "null", "none", "0")  # what pandas and aiter write for a gap


@dataclass(frozen=True)
class ListedRow:
    line: int | None  # None for a shape that only the journal has
    cells: Mapping[str, str]  # aiter's columns; gfx and cu_num are empty where the file has none
    shape: Shape | None
    why_no_shape: str
    may_be_overridden: bool = False  # until aiter wrote splitK, the last row with a key won
    is_exact: bool = False  # it is not aiter's, and has only the cells for its GPU and solution
    further_sizes: Runs = ()  # with its solution, if it is the last entry of a range
    between: tuple[Shape, ...] = ()  # the ends of its range, whose verdict it shares

    @property
    def index(self) -> int:
        return int(self.cells["solidx"])

    @property
    def kernel(self) -> str:
        name = self.cells["kernelName"]
        return "" if name.lower() in _NO_NAME else name


class Listing(NamedTuple):
    rows: list[ListedRow]
    notices: list[str]
    validators: dict[str, str] | None = None  # a TunableOp file's
    revision: str | None = None  # an override file's
    journal: State | None = None  # an output's


def read_tuned_csv(path: Path, lines: Sequence[str], scale: Scale) -> Listing:
    table, errors, rows = parse_table(lines), InputErrors(), []
    table.require_header(path, EXPECTED)
    for row in tuned_rows(path, table, _check_columns, errors):
        try:
            rows.append(_listed(row, ReadOptions(scale)))
        except ValueError as error:
            errors.add_at(path, row.line, str(error))
    errors.raise_if_any()
    notices = []
    for section in table.sections:
        if unknown := [quoted(name) for name in columns_of(section) if name not in ("", *COLUMNS)]:
            notices.append(
                f"{path}: aiter has no column {', '.join(unknown)}; --fix leaves it out."
            )
    if table.remarks or len(table.sections) > 1 or not _is_plain(table.sections[0]):
        notices.append(
            f"{path}: aiter needs one header, bare commas and no comments, and would refuse or "
            "miss these rows; --fix writes them as it needs them."
        )
    return Listing(rows, notices)


def _check_columns(columns: Columns) -> None:
    require_columns(("dtype", "libtype", "solidx"), columns)
    _shape_positions(tuple(filter(None, columns)))


_shape_positions = cache(column_positions)


def _listed(row: CsvRow, options: ReadOptions) -> ListedRow:
    call = call_of(list(row.cells.values()), _shape_positions(tuple(row.cells)), options)
    cells = _ABSENT | {"bias": "False", "bpreshuffle": "False"} | row.cells
    for column, parse in (
        ("libtype", _parse_word),
        ("gfx", _parse_word),
        ("cu_num", parse_dimension),
    ):
        if column in cells:
            cells[column] = str(parse_cell(column, cells[column], parse))
    cells |= {"dtype": f"torch.{call.a_type}", "outdtype": f"torch.{call.out_type}"}
    cells["scaleAB"] = str(call.scale is not Scale.NONE)
    ordered, is_old = (
        {column: cells.get(column, "") for column in COLUMNS},
        "splitK" not in row.cells,
    )
    try:
        return ListedRow(row.line, ordered, call.shape(), "", is_old)
    except UntunableError as error:
        return ListedRow(row.line, ordered, None, str(error), is_old)


def _is_plain(section: Section) -> bool:
    return section.delimiter == "," and not any(", " in row.text[:40] for row in section.rows)


def _parse_word(cell: str) -> str:
    """A slip here would pass for another library or GPU, and the row would go unchecked."""
    if not re.fullmatch(r"[\w:+-]+", cell, re.ASCII):
        raise ValueError("expected one plain word, like hipblaslt or gfx942")
    return cell.lower()
