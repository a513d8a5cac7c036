"""Decides, before any worker runs, which rows this GPU can vouch for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum

from gemmtune.consumers.aiter.rows import Key, implied_gfx
from gemmtune.gemm import Device
from gemmtune.journal.records import Quarantined, Tuned
from gemmtune.verification.rows import ListedRow


class RowStatus(Enum):
    GOOD = "good"
    BAD = "bad"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Judged:
    row: ListedRow
    status: RowStatus | None  # None while a worker has yet to say
    reason: str = ""
    result: Tuned | None = None  # of a good row, or what replaces a bad one
    fault: Quarantined | None = None
    repeats_key: bool = False


def triage(rows: Iterable[ListedRow], backend: str, device: Device) -> Iterator[Judged]:
    placed = [_with_gpu(row, device) for row in rows]
    lasts = {_key(row): row for row in placed if not row.is_exact}
    for row in placed:
        if (last := row if row.is_exact else lasts[_key(row)]) is row:
            reason = _why_not_checked(row, backend, device)
            yield Judged(row, RowStatus.NOT_CHECKED if reason else None, reason)
        elif last.cells == row.cells or row.may_be_overridden:
            yield Judged(row, RowStatus.NOT_CHECKED, "a later row has its key", repeats_key=True)
        else:
            reason = f"it has the key of line {last.line}, and aiter refuses such a file"
            yield Judged(row, RowStatus.BAD, reason, repeats_key=True)


def _key(row: ListedRow) -> tuple[str, ...]:
    return tuple(row.cells.values())[: len(Key._fields)]


def _with_gpu(row: ListedRow, device: Device) -> ListedRow:
    cu_num = row.cells["cu_num"] or str(device.cu_num)
    implied = device.gfx if cu_num == str(device.cu_num) else implied_gfx(int(cu_num), device.gfx)
    return replace(row, cells={**row.cells, "gfx": row.cells["gfx"] or implied, "cu_num": cu_num})


def _why_not_checked(row: ListedRow, backend: str, device: Device) -> str:
    cells = row.cells
    if cells["libtype"] != backend:
        return f"libtype {cells['libtype']}"
    if (cells["gfx"], cells["cu_num"]) != (device.gfx, str(device.cu_num)):
        return f"for {cells['gfx']} with {cells['cu_num']} CUs"
    if row.index < 0:
        return "a negative solidx, which asks for the library's default"
    return row.why_no_shape
