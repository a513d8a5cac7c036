"""Where a run stands. Every summary, the JSON and the page are made from this."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean

from gemmtune.consumers.aiter.padding import serving_row
from gemmtune.gemm import Shape
from gemmtune.journal.records import Effort, Tuned
from gemmtune.journal.state import State
from gemmtune.layers import Layer, ModelLayer
from gemmtune.report.coverage import LayerCoverage, coverage_of
from gemmtune.report.steps import ModelGain, layer_of, layers_by_shape

_SLOWER_BELOW = 0.99  # a speed-up; anything nearer to 1 is noise


@dataclass(frozen=True)
class RunStatus:
    """Of the shapes that the latest run was asked for."""

    state: State
    rows: list[Tuned]
    failures: dict[Shape, str]
    pending: list[Shape]
    coverage: list[LayerCoverage]

    @classmethod
    def of(cls, state: State) -> "RunStatus":
        rows, failures, pending = [], {}, []
        asked = state.started.shapes if state.started else ()
        for shape in dict.fromkeys([*asked, *state.table.withdrawn_rows()]):
            if row := state.result(shape):
                rows.append(row)
            elif shape in state.failures:
                failures[shape] = state.failures[shape].reason
            else:
                pending.append(shape)
        return cls(state, rows, failures, pending, coverage_of(state))

    @property
    def total(self) -> int:
        return len(self.rows) + len(self.failures) + len(self.pending)

    @property
    def is_finished(self) -> bool:
        is_covering = any(each.missing and not each.failures for each in self.coverage)
        is_tuning = self.pending or any(row.shape in self.state.outdated for row in self.rows)
        return self.state.started is not None and not is_tuning and not is_covering

    @property
    def skipped(self) -> int:
        return self.state.started.skipped if self.state.started else 0

    @property
    def speedup(self) -> float | None:
        speedups = [row.speedup for row in self.rows if row.speedup]
        return geometric_mean(speedups) if speedups else None

    @property
    def weighted_speedup(self) -> float | None:
        """Of the time that all counted calls take together."""
        calls = self.state.calls
        timed = [row for row in self.rows if row.default_time_us and calls.get(row.shape)]
        before_us = sum(calls[row.shape] * (row.default_time_us or 0) for row in timed)
        return before_us / sum(calls[row.shape] * row.time_us for row in timed) if timed else None

    @property
    def slower_routes(self) -> list[str]:
        """Token counts that aiter sends to a row that is slower there than the default."""
        sizes = defaultdict(set)
        for row in self.state.row_results():
            sizes[Layer.of(row.shape)].add(row.shape.m)
        covered = {each.layer: each.wanted - each.missing for each in self.coverage}
        return [
            f"M={m} takes {ratio:.2f}x as long with the row of {row.shape}"
            for row in self.rows
            for m, ratio in row.audit.slower_at.items()
            if serving_row(m, row.shape.n, sizes[Layer.of(row.shape)]) == row.shape.m
            if m not in covered.get(Layer.of(row.shape), ())
        ]

    @property
    def slower_rows(self) -> list[Tuned]:
        """Their default lost only because it cannot serve the sizes that aiter pads to them."""
        return [row for row in self.rows if row.speedup and row.speedup < _SLOWER_BELOW]

    @property
    def quick_rows(self) -> list[Tuned]:
        return [row for row in self.rows if row.search.effort is Effort.QUICK]

    @cached_property
    def earlier_rows(self) -> list[Tuned]:
        """In the output, from runs that were asked for other shapes."""
        asked = {row.shape for row in self.rows}
        return [row for row in self.state.row_results() if row.shape not in asked]

    @cached_property
    def unsafe_defaults(self) -> dict[Shape, str]:
        """Of earlier rows too."""
        unsafe, rows = {}, (*self.rows, *self.earlier_rows)
        for shape, default in ((row.shape, row.default) for row in rows if row.default):
            if verdict := self.state.verdict_against(shape, default.solution):
                unsafe[shape] = verdict.reason
            elif default.flaw:
                unsafe[shape] = default.flaw
        return unsafe

    @cached_property
    def gains(self) -> list[ModelGain]:
        started = self.state.started
        return [ModelGain.of(model, self.state) for model in started.models] if started else []

    def layer_of(self, shape: Shape) -> ModelLayer | None:
        return layer_of(shape, self._layers) if self._layers else None

    @cached_property
    def _layers(self) -> dict[Layer, ModelLayer]:
        return layers_by_shape(gain.model for gain in self.gains)
