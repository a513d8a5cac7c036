"""How far a run's token counts are covered, and where the library's default was unsafe."""

from collections import defaultdict
from dataclasses import dataclass, replace

from gemmtune.gemm import Shape, Solution
from gemmtune.journal.records import Covered
from gemmtune.journal.state import State
from gemmtune.sizes import Sizes


def layer_text(shape: Shape) -> str:
    return str(shape).partition(" ")[2]


def weight_gradient_text(shape: Shape) -> str:
    """Its K counts the tokens."""
    return str(shape).replace(f" K={shape.k} ", " ")


@dataclass(frozen=True)
class LayerCoverage:
    layer: Shape
    wanted: Sizes  # by the latest run, besides its shapes
    ranges: list[tuple[Covered, Sizes]]
    missing: Sizes
    failures: list[str]
    unsafe_defaults: dict[Solution, Sizes]


def coverage_of(state: State) -> list[LayerCoverage]:
    wanted: dict[Shape, Sizes] = defaultdict(Sizes)
    failures = defaultdict(list)
    for span in state.started.spans if state.started else ():
        wanted[layer := replace(span.shape, m=1)] |= Sizes.of_runs(span.sizes)
        if failure := state.failures.get(span.shape):
            failures[layer].append(failure.reason)
    found = []
    for layer, sizes in wanted.items():
        ranges, missing = state.ranges(layer, but=Sizes()), sizes
        unsafe: dict[Solution, Sizes] = defaultdict(Sizes)
        for covered, served in ranges:
            missing -= served
            if covered.unsafe_default and not state.allows(covered.shape, covered.unsafe_default):
                unsafe[covered.unsafe_default] |= served
        found.append(LayerCoverage(layer, sizes, ranges, missing, failures[layer], dict(unsafe)))
    return found


def covered_text(layers: list[LayerCoverage]) -> str | None:
    wanted = sum(len(each.wanted) for each in layers)
    done = wanted - sum(len(each.missing) for each in layers)
    return f"Covered {done:,} of {wanted:,} further token counts." if wanted else None
