"""The tables of an installed aiter and SGLang."""

import csv
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.inputs.aiter_package import package_with, shipped_tables
from gemmtune.inputs.cells import parse_boolean, parse_integer
from gemmtune.inputs.text import decode_lines, read_bytes
from gemmtune.outputs.aiter_existing import parse_existing_rows
from gemmtune.outputs.aiter_rows import HEADER, Key

Cells = dict[str, str]
Table = dict[Key, Cells]

_KERNEL_COLUMNS = ("libtype", "solidx", "splitK", "kernelName")
_GFX_OF_CU_NUM = {80: "gfx942", 304: "gfx942", 256: "gfx950"}  # aiter's rule for older tables


def keys_on_gfx(aiter: Path) -> bool:
    return b"gfx" in read_bytes(aiter / "tuned_gemm.py").partition(b"set_index(")[2].split(b")")[0]


def shipped_rows(aiter: Path, gfx: str) -> Table:
    table: Table = {}
    for key, cells in _rows_in(shipped_tables(aiter), gfx):
        # As in aiter's own merge. Both figures are its own.
        if key not in table or _time_us(cells) < _time_us(table[key]):
            table[key] = cells
    return table


def sglang_rows(aiter: Path, shipped: Table, gfx: str, hip_version: str | None) -> Table:
    """Those that SGLang would apply to `shipped`, were aiter's variable unset."""
    folder = "srt/utils/aiter_tuned_configs/bf16"
    sglang = package_with("sglang", folder)
    rocm = ".".join((hip_version or "").split(".")[:2])
    table: Table = {}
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


def read_table(path: Path, gfx: str, known_lines: Container[str] = ()) -> Table:
    """The output file, read as a run reads it. The rows of `known_lines` are not even parsed."""
    lines = decode_lines(path, read_bytes(path))
    unknown = "\n".join("" if line in known_lines else line for line in lines)  # keeps the numbers
    try:
        rows = parse_existing_rows(path, unknown.encode()).values()
    except InputError:
        # Other columns bar a run from rewriting the file, but not an export from reading it.
        with suppress(InputError):
            return dict(_rows_in([path], gfx))
        raise
    return dict(rows_of([HEADER, *(row.text for row in rows)], gfx))


def rows_of(lines: list[str], gfx: str) -> Iterable[tuple[Key, Cells]]:
    """Raises KeyError, ValueError or csv.Error for what is no tuned table."""
    for row in csv.DictReader(filter(str.strip, lines), restval=""):
        cells = {name.strip(): cell.strip() for name, cell in row.items() if name}
        cu_num, m, n, k = (parse_integer(cells[name]) for name in ("cu_num", "M", "N", "K"))
        key = Key(
            cells.get("gfx") or _GFX_OF_CU_NUM.get(cu_num, gfx),
            *(cu_num, m, n, k, parse_boolean(cells["bias"]), cells["dtype"], cells["outdtype"]),
            *(parse_boolean(cells["scaleAB"]), parse_boolean(cells.get("bpreshuffle", "False"))),
        )
        # One solidx of 77.0 would make pandas read them all as floats.
        yield (
            key,
            cells | {"libtype": cells["libtype"], "solidx": str(parse_integer(cells["solidx"]))},
        )


def _rows_in(paths: Iterable[Path], gfx: str) -> Iterable[tuple[Key, Cells]]:
    for path in paths:
        try:
            yield from rows_of(decode_lines(path, read_bytes(path)), gfx)
        except (KeyError, ValueError, csv.Error) as error:
            cause = f"it lacks the column {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path}: its rows cannot be kept: {cause}") from None


def _kernel(cells: Cells, prefix: str = "") -> tuple[str, ...]:
    return tuple(cells.get(prefix + name, "").removesuffix(".0") for name in _KERNEL_COLUMNS)


def _time_us(cells: Cells) -> float:
    try:
        return float(cells.get("us", ""))
    except ValueError:
        return float("inf")
