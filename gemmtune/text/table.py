"""Finds the headers and rows of a GEMM table in a file as people really save it.

A row is always one line. A quote left open therefore spoils that line alone, where a
whole-file parser would let it swallow the rows below.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.plural import counted
from gemmtune.text.errors import quoted

_DELIMITERS = ",;\t|"
_HEADER_NAMES = frozenset("mnk")
_MAY_BE_HEADER = re.compile(r"[Kk]\b")  # spares most rows one parse for each delimiter
_NUMBER = re.compile(r"\b[0-9]+\b")
# Quotes are taken in pairs, so that a space inside a cell is never mistaken for padding.
_QUOTED_THEN_PADDING = re.compile(rf'("[^"]*")(?: +(?=[{_DELIMITERS}]|$))?')
# A failed formula begins like a comment, but it stands where a value should be.
_FORMULA_ERROR = re.compile(r"#(N/A|NAME\?|[A-Z/0]+!)")


@dataclass(frozen=True)
class Row:
    """One line. Its cells are unquoted and unpadded, and empty if it could not be split."""

    line: int
    text: str
    cells: tuple[str, ...]


@dataclass(frozen=True)
class Section:
    """A header and the rows under it. Files joined with cat have several."""

    header: Row
    delimiter: str
    rows: list[Row] = field(default_factory=list)

    def cells_of(self, row: Row) -> tuple[str, ...]:
        """A cell for each named column at least, or ValueError if the row does not fit."""
        if not row.cells:
            raise ValueError("cannot be split into cells; check its quotes")
        names = self.header.cells
        if any(names[len(row.cells) :]) or any(row.cells[len(names) :]):
            raise ValueError(
                f"{quoted(row.text)} has {counted(len(row.cells), 'cell')}; "
                f"expected {len(names)}, as in the header on line {self.header.line}"
            )
        return row.cells


@dataclass(frozen=True)
class Table:
    """Every line of a file that is not blank, by its role."""

    sections: list[Section] = field(default_factory=list)
    remarks: list[Row] = field(default_factory=list)  # comments and titles
    headless: list[Row] = field(default_factory=list)  # rows with no header above them

    def outside_sections(self) -> list[Row]:
        return sorted(self.remarks + self.headless, key=lambda row: row.line)

    def require_header(self, path: Path, expected: str) -> None:
        for row in () if self.sections else self.outside_sections():
            raise InputError(f"{path}:{row.line}: found {quoted(row.text)}; {expected}")
        if not self.sections:
            raise InputError(f"{path}: is empty; {expected}")


def column_id(name: str) -> str:
    """The same for every way to write one name: `scaleAB`, `scale_ab`, `Scale AB`."""
    return re.sub(r"[\W_]", "", name).lower()


def parse_table(lines: Sequence[str]) -> Table:
    """A header is any line that names the columns M, N and K."""
    table = Table()
    for line, text in _numbered(lines, table):
        if not text.replace('""', "").strip(_DELIMITERS + " \xa0\f"):
            continue
        if _is_comment(text):
            table.remarks.append(Row(line, text, ()))
        elif section := _section_headed_by(line, text):
            _move_trailing_titles_to_remarks(table)
            table.sections.append(section)
        elif table.sections:
            section = table.sections[-1]
            section.rows.append(Row(line, text, _split(text, section.delimiter)))
        else:
            (table.headless if _looks_like_data(text) else table.remarks).append(
                Row(line, text, ())
            )
    return table


def _numbered(lines: Sequence[str], table: Table) -> Iterator[tuple[int, str]]:
    """Also parts a row from the header that cat glued to it for want of a final newline."""
    for line, text in enumerate(lines, start=1):
        start = 0
        if table.sections and _MAY_BE_HEADER.search(text) and not _is_comment(text):
            section = table.sections[-1]
            start = text.rfind(section.header.cells[0] + section.delimiter)
        if start > 0 and _looks_like_data(text[:start]) and _section_headed_by(line, text[start:]):
            yield line, text[:start]
            yield line, text[start:]
        else:
            yield line, text


def _is_comment(text: str) -> bool:
    start = text.lstrip(' \t"')
    return start.startswith(("#", "//", "```")) and not _FORMULA_ERROR.match(start)


def _looks_like_data(text: str) -> bool:
    """Three numbers in cells of their own. A date or a sentence in a title does not count."""
    cells = re.split(f"[{_DELIMITERS}]", text)
    return sum(bool(_NUMBER.fullmatch(cell.strip(' "').removesuffix(".0"))) for cell in cells) >= 3


def _section_headed_by(line: int, text: str) -> Section | None:
    if not _MAY_BE_HEADER.search(text) or _looks_like_data(text):
        return None
    for delimiter in _DELIMITERS:
        cells = _split(text, delimiter)
        if {cell.lower() for cell in cells} >= _HEADER_NAMES:
            return Section(Row(line, text, cells), delimiter)
    return None


def _move_trailing_titles_to_remarks(table: Table) -> None:
    """The title of a second file was taken for a row of the first, until its header came."""
    rows = table.sections[-1].rows if table.sections else []
    while rows and sum(map(bool, rows[-1].cells)) == 1 and _is_title(rows[-1].text):
        table.remarks.append(rows.pop())


def _is_title(text: str) -> bool:
    # One word alone may be all that is left of a torn row.
    return len(text.split()) > 1 and not _looks_like_data(text) and not text.lstrip()[0].isdigit()


def _split(text: str, delimiter: str) -> tuple[str, ...]:
    if '"' not in text:
        return tuple(map(str.strip, text.split(delimiter)))
    unpadded = _QUOTED_THEN_PADDING.sub(r"\1", text)
    try:
        # Strict, or "40"96 would be read as 4096.
        reader = csv.reader([unpadded], delimiter=delimiter, skipinitialspace=True, strict=True)
        return tuple(map(str.strip, next(reader)))
    except csv.Error:
        return ()
