"""Each layer's default and tuned time at every token count that was timed."""

from collections import defaultdict
from dataclasses import dataclass, field

from gemmtune.choices import Timing
from gemmtune.layers import Layer, token_count
from gemmtune.report.coverage import unsafe_default_sizes
from gemmtune.report.run_status import RunStatus


@dataclass
class LayerTimes:
    name: str | None = None  # in a model
    gemm: str = ""
    timings: list[Timing] = field(default_factory=list)  # ascending; `m` counts the tokens
    unsafe: list[tuple[int, int]] = field(default_factory=list)  # where the default is


def layer_times(status: RunStatus) -> list[LayerTimes]:
    found: dict[Layer, LayerTimes] = defaultdict(LayerTimes)
    for row in (*status.rows, *status.earlier_rows):
        layer, tokens, named = (
            Layer.of(row.shape),
            token_count(row.shape),
            status.layer_of(row.shape),
        )
        times = found[layer]
        times.name, times.gemm = named.name if named else None, str(layer)
        times.timings.append(Timing(tokens, row.time_us, row.default_time_us))
        if row.shape in status.unsafe_defaults:
            times.unsafe.append((tokens, tokens))
    for layer, ranges in status.state.table.ranges_between_rows().items():
        if (of_layer := found.get(layer)) is None:
            continue
        for served in ranges:
            choice, sizes = served
            of_layer.unsafe += unsafe_default_sizes(status.state, served).runs
            # Any other time without the default's is a nearby size's.
            of_layer.timings += (
                each
                for each in choice.timings
                if each.tokens in sizes and (each.default_us or choice.unsafe_default)
            )
    for times in found.values():
        times.timings.sort(key=lambda each: each.tokens)
    return list(found.values())
