"""How far a run's token counts are covered, and where the library's default was unsafe."""

from collections import defaultdict
from dataclasses import dataclass

from gemmtune.choices import Range
from gemmtune.gemm import Solution
from gemmtune.journal.state import State
from gemmtune.layers import Layer
from gemmtune.sizes import Sizes
from gemmtune.verdicts import sizes_it_may_serve


@dataclass(frozen=True)
class LayerCoverage:
    layer: Layer
    wanted: Sizes  # by the latest run, besides its shapes; and those that have lost their range
    ranges: list[Range]
    missing: Sizes
    failures: list[str]
    unsafe_defaults: dict[Solution, Sizes]


def coverage_of(state: State) -> list[LayerCoverage]:
    table = state.table
    wanted: dict[Layer, Sizes] = defaultdict(Sizes)
    if state.started:
        for asked in state.started.sizes:
            wanted[asked.layer] |= asked.sizes
    for layer in table.covered_layers:
        if withdrawn := table.withdrawn_sizes(layer):
            wanted[layer] |= withdrawn
    failures = defaultdict(list)
    for failure in state.failures.values():
        if failure.sizes:
            failures[failure.sizes.layer].append(failure.reason)
    found = []
    for layer, sizes in wanted.items():
        ranges, missing = table.ranges(layer), sizes - table.covered_sizes(layer)
        for verdict in state.verdicts.against_shapes:
            if verdict.holds_among(layer, missing):
                failures[layer].append(f"every kernel is wrong at M={verdict.shape.m}")
        unsafe: dict[Solution, Sizes] = defaultdict(Sizes)
        for each in ranges:
            if each.choice.unsafe_default and (where := unsafe_default_sizes(state, each)):
                unsafe[each.choice.unsafe_default] |= where
        found.append(LayerCoverage(layer, sizes, ranges, missing, failures[layer], dict(unsafe)))
    return found


def unsafe_default_sizes(state: State, served: Range) -> Sizes:
    """Returns the sizes at which the range stands in for a default that may not serve them."""
    choice, sizes = served
    if choice.unsafe_default is None:
        return Sizes()
    return sizes - sizes_it_may_serve(state.verdicts, choice.layer, sizes, choice.unsafe_default)


def covered_text(layers: list[LayerCoverage]) -> str | None:
    wanted = sum(len(each.wanted) for each in layers)
    done = wanted - sum(len(each.missing) for each in layers)
    return f"Covered {done:,} of {wanted:,} further token counts." if wanted else None
