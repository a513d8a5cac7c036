"""This part of the status has a layer's default and tuned time at each token count timed."""

from collections import defaultdict
from dataclasses import dataclass

from gemmtune.choices import Range, Timing
from gemmtune.journal.records import Tuned
from gemmtune.journal.state import State
from gemmtune.layers import Layer, token_count
from gemmtune.report.status.coverage import unsafe_default_sizes
from gemmtune.report.status.model_gains import LayerNames
from gemmtune.report.status.rows import Rows
from gemmtune.report.status.unsafe import Unsafe
from gemmtune.sizes import Runs


@dataclass(frozen=True)
class LayerTimes:
    """These are the times of one layer, at two or more token counts."""

    layer: Layer
    name: str | None  # in a model
    timings: tuple[Timing, ...]  # ascending
    unsafe_default_runs: Runs


def layer_times_of(
    state: State, rows: Rows, unsafe: Unsafe, names: LayerNames
) -> tuple[LayerTimes, ...]:
    """Returns the times of each layer that has a row, and was timed at two token counts."""
    rows_by_layer: dict[Layer, list[Tuned]] = defaultdict(list)
    for row in rows.in_output:
        rows_by_layer[Layer.of(row.shape)].append(row)
    ranges_by_layer = state.table.ranges_between_rows()
    found = []
    for layer, own_rows in rows_by_layer.items():
        timings, unsafe_runs = [], []
        for row in own_rows:
            tokens = token_count(row.shape)
            timings.append(Timing(tokens, row.time_us, row.default_time_us))
            if row.shape in unsafe.defaults:
                unsafe_runs.append((tokens, tokens))
        for served in ranges_by_layer.get(layer, ()):
            timings += _measured_timings(served)
            unsafe_runs += unsafe_default_sizes(state, served).runs
        timings.sort(key=lambda each: each.tokens)
        if timings[0].tokens < timings[-1].tokens:
            name = names.name_of(layer.one_token)
            found.append(LayerTimes(layer, name, tuple(timings), tuple(sorted(unsafe_runs))))
    return tuple(found)


def _measured_timings(served: Range) -> list[Timing]:
    """Returns the range's times at the sizes that it serves, without those copied from nearby."""
    choice, sizes = served
    return [
        each
        for each in choice.timings
        if each.tokens in sizes and (each.default_us or choice.unsafe_default)
    ]
