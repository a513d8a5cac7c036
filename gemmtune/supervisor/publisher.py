"""Keeps the tuned CSV, and the exports beside it, in step with the journal."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gemmtune.gemm import DType, Identity, Scale, Shape
from gemmtune.journal.state import State
from gemmtune.outputs.aiter_csv import Key, TunedCsv, TunedRow
from gemmtune.outputs.beside import exports_folder, refresh
from gemmtune.outputs.entries import picks_of
from gemmtune.outputs.export import Terms

_MIN_INTERVAL_S = 1.0
_MAX_SHARE_OF_TIME = 0.01


class Publisher:
    def __init__(
        self, path: Path, state: State, shapes: Sequence[Shape], replace_all: bool
    ) -> None:
        self._path, self._state, self._shapes = path, state, shapes
        self._replaceable = shapes if replace_all else ()
        self._csv = TunedCsv(path, self._is_ours)
        self._published: tuple[int, int] | None = None
        self._due = 0.0
        self._barred: tuple[set[str], int] | None = None
        self.rows_written = 0

    def shapes_to_tune(self, identity: Identity) -> list[Shape]:
        if self._replaceable:
            return list(self._shapes)
        return [shape for shape in self._shapes if not self._csv.has_foreign_row(identity, shape)]

    def publish_if_due(self) -> None:
        """Rows may wait a moment to be added, but not to be withdrawn."""
        barred = set(self._state.quarantine), self._rejected_picks()
        has_new_bars, self._barred = barred != self._barred, barred
        if has_new_bars and exports_folder(self._path).exists():
            self.publish()  # an earlier run's exports must not wait for an end that may not come
        elif has_new_bars or time.monotonic() >= self._due:
            self._publish_csv()

    def publish(self) -> None:
        try:
            self._publish_csv()
        finally:
            if self._state.identity:
                refresh(self._state, Terms(self._path))  # the summary reports its failures

    def _publish_csv(self) -> None:
        state, began = self._state, time.monotonic()
        current = state.revision, len(state.quarantine)
        if state.identity is None or current == self._published:
            return
        # Both scale modes share one key. The one that was asked for goes last, and wins.
        asked = set(self._shapes)
        results = sorted(state.rows(), key=lambda result: result.shape in asked)
        rows = (TunedRow(result.shape, result.solution, result.time_us) for result in results)
        self.rows_written = self._csv.write(state.identity, rows, self._replaceable)
        self._published, ended = current, time.monotonic()
        self._due = ended + max(_MIN_INTERVAL_S, (ended - began) / _MAX_SHARE_OF_TIME)

    def _rejected_picks(self) -> int:
        """Most rejections concern no solution that a file names."""
        count = 0
        for shape, rejected in self._state.rejected.items():
            if row := self._state.results.get(shape):
                count += sum(pick.solution.index in rejected for pick in picks_of(row))
        return count

    def _is_ours(self, key: Key, index: int) -> bool:
        try:
            dtypes = (DType(name.removeprefix("torch.")) for name in (key.dtype, key.out_dtype))
            shape = Shape(key.m, key.n, key.k, next(dtypes), next(dtypes), key.bias)
        except ValueError:
            return False
        identity = self._state.identity
        if identity is None or (key.gfx, key.cu_num) != (identity.gfx, identity.cu_num):
            return False
        return any(
            index
            in self._state.winners.get(replace(shape, scale=scale, preshuffled=key.preshuffled), ())
            for scale in ((Scale.TENSOR, Scale.ROW) if key.scaled else (Scale.NONE,))
        )
