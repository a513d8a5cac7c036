"""The tables of an installed aiter and SGLang."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.formats.aiter.package import package_with, shipped_tables
from gemmtune.formats.aiter.rows import Cells, Key
from gemmtune.formats.aiter.tuned_csv import EXPECTED, require_columns, tuned_rows
from gemmtune.formats.text.decoding import decode_lines, read_bytes
from gemmtune.formats.text.errors import InputErrors
from gemmtune.formats.text.table import parse_table

RowsByKey = dict[Key, Cells]

_REQUIRED = ("cu_num", "bias", "dtype", "outdtype", "scaleAB", "libtype", "solidx")
_KERNEL_COLUMNS = ("libtype", "solidx", "splitK", "kernelName")


def keys_on_gfx(aiter: Path) -> bool:
    return b"gfx" in read_bytes(aiter / "tuned_gemm.py").partition(b"set_index(")[2].split(b")")[0]


def shipped_rows(aiter: Path, gfx: str) -> RowsByKey:
    table: RowsByKey = {}
    for key, cells in _rows_in(shipped_tables(aiter), gfx):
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


def keyed_rows(path: Path, lines: Sequence[str], gfx: str) -> list[tuple[Key, Cells]]:
    """Of a table that aiter could serve from, with any further columns."""
    table, errors = parse_table(lines), InputErrors()
    if any(map(str.strip, lines)):
        table.require_header(path, EXPECTED)
    rows = list(tuned_rows(path, table, partial(require_columns, _REQUIRED), errors))
    errors.raise_if_any()
    return [(row.key(gfx), row.cells) for row in rows]


def _rows_in(paths: Iterable[Path], gfx: str) -> Iterable[tuple[Key, Cells]]:
    for path in paths:
        try:
            yield from keyed_rows(path, decode_lines(path, read_bytes(path)), gfx)
        except InputError as error:
            raise InputError(f"{path}: its rows cannot be kept:\n{error}") from None


def _kernel(cells: Cells, prefix: str = "") -> tuple[str, ...]:
    return tuple(cells.get(prefix + name, "").removesuffix(".0") for name in _KERNEL_COLUMNS)


def _time_us(cells: Cells) -> float:
    try:
        return float(cells.get("us", ""))
    except ValueError:
        return float("inf")
