"""Reads a tuned CSV of any of aiter's generations as rows of today's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.gemm import Scale, Shape
from gemmtune.inputs.aiter_columns import call_of, column_positions
from gemmtune.inputs.cells import parse_cell, parse_dimension, parse_integer
from gemmtune.inputs.options import ReadOptions
from gemmtune.inputs.problems import Problems, quoted
from gemmtune.inputs.table import Row, Section, column_id, parse_table
from gemmtune.inputs.text import decode_lines, read_bytes
from gemmtune.outputs.aiter_rows import COLUMNS

_COLUMN_OF_ID = {column_id(column): column for column in COLUMNS} | {"soltimes": "us"}
_FIGURES = ("us", "err_ratio", "tflops", "bw")
_ABSENT = {"splitK": "0", "kernelName": ""} | dict.fromkeys(_FIGURES, "0.0")
_NO_NAME = ("", "nan", "null", "none", "0")  # what pandas and aiter write for a gap
_EXPECTED = "expected aiter's tuned CSV, with the columns M,N,K,dtype,libtype,solidx"


@dataclass(frozen=True)
class ListedRow:
    line: int
    cells: Mapping[str, str]  # today's columns; gfx and cu_num are empty where the file has none
    shape: Shape | str  # or why gemmtune cannot run it
    may_be_overridden: bool  # until aiter wrote splitK, the last row with a key won

    @property
    def index(self) -> int:
        return int(self.cells["solidx"])

    @property
    def kernel(self) -> str:
        name = self.cells["kernelName"]
        return "" if name.lower() in _NO_NAME else name


@dataclass(frozen=True)
class Listing:
    rows: list[ListedRow]
    notices: list[str]


def read_listing(path: Path, scale: Scale) -> Listing:
    table = parse_table(decode_lines(path, read_bytes(path)))
    if not table.sections:
        first = min(table.remarks + table.headless, key=lambda row: row.line, default=None)
        found = f"{first.line}: found {quoted(first.text)}" if first else " is empty"
        raise InputError(f"{path}:{found}; {_EXPECTED}")
    problems, rows, notices = Problems(), [], []
    for row in table.headless:
        problems.add_at(path, row.line, f"{quoted(row.text)} is above the header; move it below")
    for section in table.sections:
        try:
            reader = _SectionReader(section, ReadOptions(scale))
        except ValueError as error:
            problems.add_at(path, section.header.line, str(error))
            continue
        if reader.unknown:
            names = ", ".join(map(quoted, reader.unknown))
            notices.append(f"{path}: aiter has no column {names}; --fix leaves it out.")
        for row in section.rows:
            try:
                rows.append(reader.read(row))
            except ValueError as error:
                problems.add_at(path, row.line, str(error))
    problems.raise_if_any()
    if table.remarks or len(table.sections) > 1 or not _is_plain(table.sections[0]):
        notices.append(
            f"{path}: aiter needs one header, bare commas and no comments, and would refuse or "
            "miss these rows; --fix writes them as it needs them."
        )
    return Listing(rows, notices)


def _is_plain(section: Section) -> bool:
    return section.delimiter == "," and not any(", " in row.text[:40] for row in section.rows)


class _SectionReader:
    def __init__(self, section: Section, options: ReadOptions) -> None:
        self._section, self._options = section, options
        names = section.header.cells
        self._positions = _positions(names)
        self._shape_positions = column_positions(names)
        known = self._positions.values()
        self.unknown = [name for at, name in enumerate(names) if name and at not in known]

    def read(self, row: Row) -> ListedRow:
        written = self._section.cells_of(row)
        call = call_of(written, self._shape_positions, self._options)
        cells = {column: written[at] for column, at in self._positions.items()}
        for column in ("libtype", "gfx"):
            if column in cells:
                cells[column] = parse_cell(column, cells[column], _parse_word)
        cells["solidx"] = str(parse_cell("solidx", cells["solidx"], parse_integer))
        if "cu_num" in cells:
            cells["cu_num"] = str(parse_cell("cu_num", cells["cu_num"], parse_dimension))
        if self._section.delimiter == ";":  # which implies decimal commas
            cells |= {name: cells[name].replace(",", ".") for name in _FIGURES if name in cells}
        spelt = {
            "M": call.m,
            "N": call.n,
            "K": call.k,
            "bias": call.bias_type is not None,
            "dtype": f"torch.{call.a_type}",
            "outdtype": f"torch.{call.out_type}",
            "scaleAB": call.scale is not Scale.NONE,
            "bpreshuffle": call.preshuffled,
        }
        cells = _ABSENT | cells | {column: str(value) for column, value in spelt.items()}
        ordered = {column: cells.get(column, "") for column in COLUMNS}
        return ListedRow(row.line, ordered, call.shape_or_reason(), "splitK" not in self._positions)


def _parse_word(cell: str) -> str:
    """A slip here would pass for another library or GPU, and the row would go unchecked."""
    if not re.fullmatch(r"[\w:+-]+", cell, re.ASCII):
        raise ValueError("expected one plain word, like hipblaslt or gfx942")
    return cell.lower()


def _positions(names: Sequence[str]) -> dict[str, int]:
    positions: dict[str, int] = {}
    for position, name in enumerate(names):
        column = _COLUMN_OF_ID.get(column_id(name))
        if column and positions.setdefault(column, position) != position:
            raise ValueError(f"the header has the column {column} twice; remove one")
    if missing := [name for name in ("dtype", "libtype", "solidx") if name not in positions]:
        raise ValueError(f"there is no column {' or '.join(missing)}; {_EXPECTED}")
    return positions
