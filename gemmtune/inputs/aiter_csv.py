"""Reads shapes from aiter's CSV files, untuned or tuned, of any generation."""

import difflib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gemmtune.errors import InputError
from gemmtune.gemm import DType, Scale, Shape
from gemmtune.inputs.cells import parse_boolean, parse_cell, parse_dimension, parse_dtype
from gemmtune.inputs.problems import Problems, quoted
from gemmtune.inputs.table import Section, column_id, parse_table
from gemmtune.inputs.text import decode_lines, read_bytes


def _parse_out_dtype(cell: str) -> DType | None:
    return None if cell.lower() in ("", "none") else parse_dtype(cell)


_PARSERS: dict[str, Callable[[str], object]] = {
    "M": parse_dimension,
    "N": parse_dimension,
    "K": parse_dimension,
    "bias": parse_boolean,
    "dtype": parse_dtype,
    "outdtype": _parse_out_dtype,
    "scaleAB": parse_boolean,
    "bpreshuffle": parse_boolean,
}
_COLUMN_OF_ID = {column_id(column): column for column in _PARSERS}
# Each optional column, with a fragment that gives away an attempt to name it.
_OPTIONAL = {"bias": "bias", "outdtype": "output", "scaleAB": "scale", "bpreshuffle": "shuffl"}
_MISSPELLING_SIMILARITY = 0.7
_EXPECTED_HEADER = "expected a header with the columns M,N,K,dtype"


def read_shapes(paths: Sequence[Path], scale: Scale = Scale.TENSOR) -> list[Shape]:
    """The shapes of all files, in order and each once. `scale` is what scaleAB=True means."""
    problems = Problems()
    shapes: list[Shape] = []
    for path in paths:
        try:
            for section in _read_sections(path, problems):
                shapes.extend(_shapes_in(path, section, scale, problems))
        except InputError as error:
            problems.add(str(error))
    problems.raise_if_any()
    if not shapes:
        names = ", ".join(map(str, paths))
        raise InputError(f"{names}: no shapes; expected at least one row under the header")
    return list(dict.fromkeys(shapes))


def _read_sections(path: Path, problems: Problems) -> list[Section]:
    table = parse_table(decode_lines(path, read_bytes(path)))
    if not table.sections:
        first = min(table.remarks + table.headless, key=lambda row: row.line, default=None)
        if first is None:
            raise InputError(f"{path}: is empty; {_EXPECTED_HEADER}")
        raise InputError(f"{path}:{first.line}: found {quoted(first.text)}; {_EXPECTED_HEADER}")
    for row in table.headless:
        problems.add_at(path, row.line, f"{quoted(row.text)} is above the header; move it below")
    return table.sections


def _shapes_in(path: Path, section: Section, scale: Scale, problems: Problems) -> Iterator[Shape]:
    try:
        positions = _column_positions(section.header.cells)
    except ValueError as error:
        problems.add_at(path, section.header.line, str(error))
        return
    for row in section.rows:
        try:
            yield _shape_of(section.cells_of(row), positions, scale)
        except ValueError as error:
            problems.add_at(path, row.line, str(error))


def _column_positions(names: Sequence[str]) -> dict[str, int]:
    positions: dict[str, int] = {}
    ignored = []
    for position, name in enumerate(names):
        column = _COLUMN_OF_ID.get(column_id(name))
        if column is None:
            ignored.append(name)
        elif positions.setdefault(column, position) != position:
            raise ValueError(f"the header has the column {column} twice; remove one")
    if "dtype" not in positions:
        raise ValueError(
            "the header has no dtype column; add one with the type of the inputs, "
            "such as torch.bfloat16"
        )
    for name in ignored:
        for column in _OPTIONAL:
            # Ignoring it would tune other shapes than those that the user asked for.
            if column not in positions and _resembles(name, column):
                raise ValueError(
                    f"the column {quoted(name)} looks like {column}; rename it or remove it"
                )
    return positions


def _resembles(name: str, column: str) -> bool:
    written = column_id(name)
    similarity = difflib.SequenceMatcher(None, written, column_id(column)).ratio()
    return _OPTIONAL[column] in written or similarity >= _MISSPELLING_SIMILARITY


def _shape_of(cells: Sequence[str], positions: Mapping[str, int], scale: Scale) -> Shape:
    values: dict[str, Any] = {}
    complaints = []
    for column, position in positions.items():
        try:
            values[column] = parse_cell(column, cells[position], _PARSERS[column])
        except ValueError as error:
            complaints.append(str(error))
    if complaints:
        raise ValueError(". ".join(complaints))
    return Shape(
        m=values["M"],
        n=values["N"],
        k=values["K"],
        dtype=values["dtype"],
        out_dtype=values.get("outdtype") or values["dtype"],
        bias=values.get("bias", False),
        scale=scale if values.get("scaleAB") else Scale.NONE,
        preshuffled=values.get("bpreshuffle", False),
    )
