"""Reads a DataFrame's records, which have aiter's columns. Needs neither pandas nor torch."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from gemmtune.gemm import DType
from gemmtune.inputs.lists.shape_columns import call_of, column_positions, note_assumptions
from gemmtune.inputs.read_options import ReadOptions
from gemmtune.inputs.shape_collector import ShapeCollector
from gemmtune.text.table import column_id

SOURCE = Path("<records>")

_MISSING = ("nan", "<NA>", "None")
# Elsewhere a gap means that the column is absent: pandas.concat leaves such gaps.
_NEVER_MISSING = ("m", "n", "k", "dtype")


def read(
    rows: Iterable[Mapping[str, object]], options: ReadOptions, collector: ShapeCollector
) -> None:
    """Adds a shape for each record. In messages, a record's line is its position, from 1."""
    known_headers: dict[tuple[str, ...], dict[str, int]] = {}
    for line, row in enumerate(rows, start=1):
        cells = _cells(row)
        if not any(cells.values()):
            continue
        header = tuple(cells)
        try:
            if header not in known_headers:
                known_headers[header] = column_positions(header)
                note_assumptions(SOURCE, known_headers[header], options, collector)
            call = call_of(list(cells.values()), known_headers[header], options)
            collector.add_call(SOURCE, line, call)
        except ValueError as error:
            collector.errors.add_at(SOURCE, line, str(error))


def _cells(row: Mapping[str, object]) -> dict[str, str]:
    """Returns a record's values as a CSV file would spell them, without its absent columns."""
    # numpy's scalars and torch's dtypes print just as a CSV file spells them.
    texts = {
        str(name): value.value if isinstance(value, DType) else str(value).strip()
        for name, value in row.items()
    }
    return {
        name: "" if text in _MISSING else text
        for name, text in texts.items()
        if text not in _MISSING or column_id(name) in _NEVER_MISSING
    }
