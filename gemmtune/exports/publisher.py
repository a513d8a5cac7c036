"""Keeps the tuned CSV, and the exports beside it, in step with the journal."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gemmtune.choices import Range
from gemmtune.consumers.aiter.rows import Key
from gemmtune.consumers.consumer import Export, ExportOptions, Format
from gemmtune.exports.files import holds_another_format
from gemmtune.exports.folder import exports_folder, plan_exports, write_exports
from gemmtune.exports.output_csv import TunedCsv
from gemmtune.gemm import TORCH_NAMES, Identity, Scale, Shape, Solution, kernel_id
from gemmtune.journal.records import Pick
from gemmtune.journal.state import State
from gemmtune.journal.store import gc_paused
from gemmtune.verdicts import may_serve, sizes_it_may_serve

_MIN_INTERVAL_S = 1.0
# The whole file is written each time, so at a fixed interval a run's cost would be quadratic.
_INTERVAL_S_A_ROW = 0.005
_MAX_SHARE_OF_TIME = 0.01
_DTYPES = {name: dtype for dtype, name in TORCH_NAMES.items()}


@dataclass(frozen=True)
class WrittenExport:
    """How writing one format went, so that nobody need render it or read it back again."""

    kind: Format
    path: Path  # as the consumer is told it
    export: Export | None
    obstacle: str | None  # why its files are missing, or are not ours
    errors: list[str]


def export_options(
    output: Path, state: State, min_improvement_pct: float | None = None
) -> ExportOptions:
    """Unless it is given, the threshold is that of the latest run."""
    if min_improvement_pct is None and state.started:
        min_improvement_pct = state.started.min_improvement_pct
    if min_improvement_pct is None:
        return ExportOptions(output)
    return ExportOptions(output, min_improvement_pct)


def write_all_exports(state: State, options: ExportOptions) -> list[WrittenExport]:
    """Needs the run's lock."""
    written = []
    for planned in plan_exports(state, options):
        kind, errors = planned.kind, write_exports([planned])
        obstacle = errors[0] if errors else planned.why_none or None
        if not obstacle and any(holds_another_format(kind, path) for path in planned.files):
            obstacle = planned.obstacle()
        written.append(WrittenExport(kind, planned.path, planned.export, obstacle, errors))
    return written


class Publisher:
    def __init__(
        self, options: ExportOptions, state: State, shapes: Sequence[Shape], replace_all: bool
    ) -> None:
        self.options, self._state, self._shapes = options, state, shapes
        self._asked = set(shapes or (state.started.shapes if state.started else ()))
        self._replaceable = shapes if replace_all else ()
        with gc_paused():
            expected = (state.identity, self._rows()) if state.identity else None
            self._csv = TunedCsv(options.output, self._is_ours, expected)
        self._published: tuple[int, int] | None = None
        self._due = 0.0
        self._withdrawals_seen: int | None = None
        self._in_csv = PublishedChoices()
        self._in_exports: PublishedChoices | None = None  # unknown, while they are an earlier run's
        self.rows_written = 0
        self.exports: list[WrittenExport] = []

    def shapes_to_tune(self, identity: Identity) -> list[Shape]:
        if self._replaceable:
            return list(self._shapes)
        return self._csv.without_foreign_row(identity, self._shapes)

    def publish_if_due(self) -> None:
        """Rows may wait a moment to be added, but not to be withdrawn."""
        state = self._state
        may_be_stale, self._withdrawals_seen = (
            state.withdrawals != self._withdrawals_seen,
            state.withdrawals,
        )
        if may_be_stale and self._may_export_unusable_solution():
            self.publish()  # an earlier run's exports must not wait for an end that may not come
        elif (may_be_stale and self._in_csv.has_forbidden(state)) or time.monotonic() >= self._due:
            self._publish_csv()

    def publish(self) -> None:
        try:
            self._publish_csv()
        finally:
            if self._state.identity:
                self._publish_exports()

    def _may_export_unusable_solution(self) -> bool:
        if self._in_exports is None:
            return exports_folder(self.options.output).exists()
        return self._in_exports.has_forbidden(self._state)

    @gc_paused()
    def _publish_exports(self) -> None:
        state = self._state
        self.exports = write_all_exports(state, self.options)  # the summary reports failures
        exports = [written.export for written in self.exports if written.export]
        table = state.table
        self._in_exports = PublishedChoices(
            [
                (row.shape, choice.solution)
                for row in table.rows()
                for choice in table.row_choices(row.shape)
            ],
            [each for ranges in table.ranges_between_rows().values() for each in ranges],
            frozenset(kernel_id(kernel) for export in exports for kernel in export.others_kernels),
            frozenset(index for export in exports for index in export.others_indices),
        )

    @gc_paused()
    def _publish_csv(self) -> None:
        state, began = self._state, time.monotonic()
        current = state.revision, len(state.quarantine)
        if state.identity is None or current == self._published:
            return
        rows = self._rows()
        self.rows_written = self._csv.write(state.identity, rows, self._replaceable)
        self._in_csv = PublishedChoices([(shape, pick.solution) for shape, pick in rows])
        self._published, ended = current, time.monotonic()
        self._due = ended + max(
            _MIN_INTERVAL_S, len(rows) * _INTERVAL_S_A_ROW, (ended - began) / _MAX_SHARE_OF_TIME
        )

    def _rows(self) -> list[tuple[Shape, Pick]]:
        # Both scale modes share one key. The one that was asked for goes last, and wins.
        rows = ((row.shape, row.winner) for row in self._state.row_results())
        return sorted(
            rows, key=lambda row: row[0].scale is not Scale.NONE and row[0] in self._asked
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
            if index in self._state.table.past_winners(shape):
                return True
        return False


@dataclass(frozen=True)
class PublishedChoices:
    """The choices that a file named when it was written. Only the loss of one is urgent."""

    choices: Sequence[tuple[Shape, Solution]] = ()
    ranges: Sequence[Range] = ()
    others_kernels: frozenset[str] = frozenset()  # by id
    others_indices: frozenset[int] = frozenset()

    def has_forbidden(self, state: State) -> bool:
        """Says whether a verdict now forbids any of them."""
        verdicts = state.verdicts
        for kernel, its_verdicts in verdicts.by_kernel.items():
            if kernel in self.others_kernels:
                return True
            if any(verdict.solution_id in self.others_indices for verdict in its_verdicts):
                return True
        return not all(may_serve(verdicts, *each) for each in self.choices) or any(
            sizes_it_may_serve(verdicts, choice.layer, sizes, choice.solution) != sizes
            for choice, sizes in self.ranges
        )
