"""The tables of an installed aiter and SGLang."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from gemmtune.consumers.aiter.rows import Cells, Key
from gemmtune.consumers.aiter.tuned_csv import EXPECTED, CsvRow, require_columns, tuned_rows
from gemmtune.errors import InputError
from gemmtune.gemm import Identity
from gemmtune.machine.aiter_package import package_with, shipped_tables
from gemmtune.text.decoding import decode_lines, read_bytes
from gemmtune.text.errors import InputErrors
from gemmtune.text.table import parse_table

RowsByKey = dict[Key, Cells]

_REQUIRED = ("bias", "dtype", "outdtype", "scaleAB", "libtype", "solidx")
_KERNEL_COLUMNS = ("libtype", "solidx", "splitK", "kernelName")


def shipped_rows(aiter: Path, identity: Identity) -> RowsByKey:
    table: RowsByKey = {}
    for key, cells in _rows_in(shipped_tables(aiter), identity.gfx, identity.cu_num):
        # As in aiter's own merge. Both figures are its own.
        if key not in table or _time_us(cells) < _time_us(table[key]):
            table[key] = cells
    return table


def sglang_rows(aiter: Path, shipped: RowsByKey, gfx: str, hip_version: str | None) -> RowsByKey:
    """Those that SGLang would apply to `shipped`, were aiter's variable unset."""
    folder = "srt/utils/aiter_tuned_configs/bf16"
    sglang = package_with("sglang", folder)
    rocm = ".".join((hip_version or "").split(".")[:2])
    table: RowsByKey = {}
    for key, cells in _rows_in(sorted((sglang / folder).glob("*.csv")) if sglang else (), gfx):
        if cells.get("rocm", "") not in ("", rocm):
            continue  # its index belongs to another build
        if cells["libtype"] == "flydsl" and not (aiter / "ops" / "flydsl").exists():
            continue
        base = _kernel(cells, "base_")
        expected = base if all(base) else None
        if expected == (_kernel(shipped[key]) if key in shipped else None):
            table.setdefault(key, cells)
    return table


def keyed_rows(
    path: Path, lines: Sequence[str], gfx: str, cu_num: int | None = None
) -> list[tuple[Key, CsvRow]]:
    """Of a table that aiter could serve from, with any further columns.

    Given `cu_num`, the table may lack that column, as those up to v0.1.4 do.
    """
    required = _REQUIRED if cu_num else ("cu_num", *_REQUIRED)
    table, errors = parse_table(lines), InputErrors()
    if any(map(str.strip, lines)):
        table.require_header(path, EXPECTED)
    rows = list(tuned_rows(path, table, partial(require_columns, required), errors))
    errors.raise_if_any()
    return [(row.key(gfx, cu_num), row) for row in rows]


def _rows_in(
    paths: Iterable[Path], gfx: str, cu_num: int | None = None
) -> Iterable[tuple[Key, Cells]]:
    for path in paths:
        try:
            rows = keyed_rows(path, decode_lines(path, read_bytes(path)), gfx, cu_num)
        except InputError as error:
            raise InputError(f"{path}: its rows cannot be kept:\n{error}") from None
        yield from ((key, row.cells) for key, row in rows)


def _kernel(cells: Cells, prefix: str = "") -> tuple[str, ...]:
    return tuple(cells.get(prefix + name, "").removesuffix(".0") for name in _KERNEL_COLUMNS)


def _time_us(cells: Cells) -> float:
    try:
        return float(cells.get("us", ""))
    except ValueError:
        return float("inf")
