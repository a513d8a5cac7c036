"""Each layer's default and tuned time at every token count that was timed."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from gemmtune.gemm import Layout, Shape
from gemmtune.journal.records import Timing
from gemmtune.report.coverage import layer_text, weight_gradient_text
from gemmtune.report.run_status import RunStatus


@dataclass
class LayerTimes:
    name: str | None = None  # in a model
    gemm: str = ""
    timings: list[Timing] = field(default_factory=list)  # ascending; `m` counts the tokens
    unsafe: list[tuple[int, int]] = field(default_factory=list)  # where the default is


def layer_times(status: RunStatus) -> list[LayerTimes]:
    found: dict[Shape, LayerTimes] = defaultdict(LayerTimes)
    for row in (*status.rows, *status.earlier_rows):
        shape, named = row.shape, status.layer_of(row.shape)
        layer, tokens, gemm = shape.layer, shape.m, layer_text(shape.layer)
        if named and shape.layout is Layout.NT:
            layer, tokens, gemm = replace(shape, k=1), shape.k, weight_gradient_text(shape)
        times = found[layer]
        times.name, times.gemm = named.name if named else None, gemm
        times.timings.append(Timing(tokens, row.time_us, row.default_time_us))
        times.unsafe += [(tokens, tokens)] * (shape in status.unsafe_defaults)
    for layer, ranges in status.state.ranges_by_layer().items():
        if (of_layer := found.get(layer.layer)) is None:
            continue
        for covered, sizes in ranges:
            default = covered.unsafe_default
            of_layer.unsafe += (
                sizes.runs if default and not status.state.allows(covered.shape, default) else ()
            )
            # Any other time without the default's is a nearby size's.
            of_layer.timings += (
                each for each in covered.timings if each.m in sizes and (each.default_us or default)
            )
    for times in found.values():
        times.timings.sort(key=lambda each: each.m)
    return list(found.values())
