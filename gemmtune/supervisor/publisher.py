"""Keeps the tuned CSV, and the exports beside it, in step with the journal."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from gemmtune.collector import collector_paused
from gemmtune.gemm import Identity, Scale, Shape
from gemmtune.journal.state import State
from gemmtune.outcomes import Tuned
from gemmtune.outputs.aiter_csv import Key, TunedCsv, TunedRow
from gemmtune.outputs.aiter_rows import TORCH_NAMES
from gemmtune.outputs.beside import exports_folder, offers, put_in_place
from gemmtune.outputs.entries import standing_picks
from gemmtune.outputs.export import Export, Terms
from gemmtune.supervisor.mentions import Mentions

_MIN_INTERVAL_S = 1.0
# The whole file is written each time, so at a fixed interval a run's cost would be quadratic.
_INTERVAL_S_A_ROW = 0.005
_MAX_SHARE_OF_TIME = 0.01
_DTYPES = {name: dtype for dtype, name in TORCH_NAMES.items()}


class Publisher:
    def __init__(
        self, path: Path, state: State, shapes: Sequence[Shape], replace_all: bool
    ) -> None:
        self._path, self._state, self._shapes = path, state, shapes
        self._asked = set(shapes)
        self._replaceable = shapes if replace_all else ()
        with collector_paused():
            expected = (state.identity, _tuned_rows(self._results())) if state.identity else None
            self._csv = TunedCsv(path, self._is_ours, expected)
        self._published: tuple[int, int] | None = None
        self._due = 0.0
        self._bars_seen: int | None = None
        self._in_csv = Mentions({})
        self._in_exports: Mentions | None = None  # unknown, while they are an earlier run's
        self.rows_written = 0

    def shapes_to_tune(self, identity: Identity) -> list[Shape]:
        if self._replaceable:
            return list(self._shapes)
        return self._csv.without_foreign_row(identity, self._shapes)

    def publish_if_due(self) -> None:
        """Rows may wait a moment to be added, but not to be withdrawn."""
        state = self._state
        has_new_bars, self._bars_seen = state.bars != self._bars_seen, state.bars
        if has_new_bars and self._may_export_a_barred_solution():
            self.publish()  # an earlier run's exports must not wait for an end that may not come
        elif (has_new_bars and self._in_csv.are_barred(state)) or time.monotonic() >= self._due:
            self._publish_csv()

    def publish(self) -> None:
        try:
            self._publish_csv()
        finally:
            if self._state.identity:
                self._publish_exports()

    def _may_export_a_barred_solution(self) -> bool:
        if self._in_exports is None:
            return exports_folder(self._path).exists()
        return self._in_exports.are_barred(self._state)

    @collector_paused()
    def _publish_exports(self) -> None:
        state = self._state
        found = offers(state, Terms(self._path))
        put_in_place(found)  # the summary reports its failures
        exports = (offer.export for offer in found if isinstance(offer.export, Export))
        self._in_exports = Mentions(
            {
                row.shape: [pick.solution for pick in standing_picks(state, row)]
                for row in state.rows()
            },
            (kernel for export in exports for kernel in export.others_kernels),
        )

    @collector_paused()
    def _publish_csv(self) -> None:
        state, began = self._state, time.monotonic()
        current = state.revision, len(state.quarantine)
        if state.identity is None or current == self._published:
            return
        results = self._results()
        self.rows_written = self._csv.write(state.identity, _tuned_rows(results), self._replaceable)
        self._in_csv = Mentions({result.shape: (result.solution,) for result in results})
        self._published, ended = current, time.monotonic()
        self._due = ended + max(
            _MIN_INTERVAL_S, len(results) * _INTERVAL_S_A_ROW, (ended - began) / _MAX_SHARE_OF_TIME
        )

    def _results(self) -> list[Tuned]:
        # Both scale modes share one key. The one that was asked for goes last, and wins.
        return sorted(
            self._state.rows(),
            key=lambda row: row.shape.scale is not Scale.NONE and row.shape in self._asked,
        )

    def _is_ours(self, key: Key, index: int) -> bool:
        identity = self._state.identity
        if identity is None or (key.gfx, key.cu_num) != (identity.gfx, identity.cu_num):
            return False
        for scale in (Scale.TENSOR, Scale.ROW) if key.scaled else (Scale.NONE,):
            try:
                dtypes = _DTYPES[key.dtype], _DTYPES[key.out_dtype]
                shape = Shape(key.m, key.n, key.k, *dtypes, key.bias, scale, key.preshuffled)
            except (KeyError, ValueError):
                return False
            if index in self._state.winners.get(shape, ()):
                return True
        return False


def _tuned_rows(results: list[Tuned]) -> Iterator[TunedRow]:
    return (TunedRow(result.shape, result.solution, result.time_us) for result in results)
