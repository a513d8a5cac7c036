"""What a run is to achieve, and in which order."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gemmtune.gemm import Shape
from gemmtune.ipc.messages import RowToVerify
from gemmtune.journal.records import Effort, Model, Span
from gemmtune.search.neighbours import fully_searched_shapes


@dataclass(frozen=True)
class Plan:
    shapes: Sequence[Shape]
    effort: Effort = Effort.FULL
    audit: bool = True
    budget_s: float | None = None
    calls: Mapping[Shape, int] = field(default_factory=dict)
    time_aiter: bool = True
    rows_to_verify: Mapping[Shape, RowToVerify] = field(default_factory=dict)
    up_to: int | None = 0  # as --up-to. None: a model's own bounds, and what the rows capture
    models: tuple[Model, ...] = ()
    spans: tuple[Span, ...] = ()  # what those two come to, once the GPU and the output are known
    span_kernels: Mapping[Shape, tuple[str, ...]] = field(default_factory=dict)  # to try first
    retunes: bool = False
    checks_defaults: bool = False  # in the order given, and tunes nothing

    @cached_property
    def fully_searched_shapes(self) -> dict[Shape, int]:
        """With each one's place in its layer. Empty where calls were counted, and set the order."""
        by_layer = defaultdict(list)
        for shape in () if self.calls or self.checks_defaults else self.shapes:
            by_layer[shape.layer].append(shape)
        return {
            a: place
            for each in by_layer.values()
            for place, a in enumerate(fully_searched_shapes(each))
        }

    def in_order(self) -> list[Shape]:
        """Anchors first, since the rest start from them. Then the largest, so that none is last.

        A layer's anchors ascend: each rules out most solutions for the next, where a poor one is
        dearer. Where calls were counted, the most work in all goes first instead.
        """
        if self.checks_defaults:
            return list(self.shapes)
        if self.calls:
            return sorted(self.shapes, key=lambda shape: -shape.flops * self.calls.get(shape, 1))
        return sorted(
            self.shapes, key=lambda s: (self.fully_searched_shapes.get(s, math.inf), -s.flops)
        )
