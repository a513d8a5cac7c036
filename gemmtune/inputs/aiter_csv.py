"""Reads aiter's CSV files: untuned or tuned, of any generation, and its bare M,N,K lists."""

from collections.abc import Sequence
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.inputs.aiter_columns import call_of, column_positions, note_assumptions
from gemmtune.inputs.findings import Findings
from gemmtune.inputs.options import ReadOptions
from gemmtune.inputs.problems import quoted
from gemmtune.inputs.table import Section, parse_table

EXPECTED = (
    "expected a header with the columns M,N,K, a TunableOp file, a model's config.json, "
    "or a log written with HIPBLASLT_LOG_MASK=32 or 64"
)
_HEADER_WITHIN_LINES = 2000


def recognises(start: str) -> bool:
    return bool(parse_table(start.split("\n")[:_HEADER_WITHIN_LINES]).sections)


def read(path: Path, lines: Sequence[str], options: ReadOptions, findings: Findings) -> None:
    table = parse_table(lines)
    if not table.sections:
        first = min(table.remarks + table.headless, key=lambda row: row.line, default=None)
        if first is None:
            raise InputError(f"{path}: is empty; {EXPECTED}")
        raise InputError(f"{path}:{first.line}: found {quoted(first.text)}; {EXPECTED}")
    for row in table.headless:
        cause = f"{quoted(row.text)} is above the header; move it below"
        findings.problems.add_at(path, row.line, cause)
    for section in table.sections:
        _read_section(path, section, options, findings)
    if not any(section.rows for section in table.sections):
        findings.notice(path, "has no rows under its header")


def _read_section(path: Path, section: Section, options: ReadOptions, findings: Findings) -> None:
    try:
        positions = column_positions(section.header.cells)
    except ValueError as error:
        findings.problems.add_at(path, section.header.line, str(error))
        return
    note_assumptions(path, positions, options, findings)
    for row in section.rows:
        try:
            findings.add_call(path, row.line, call_of(section.cells_of(row), positions, options))
        except ValueError as error:
            findings.problems.add_at(path, row.line, str(error))
