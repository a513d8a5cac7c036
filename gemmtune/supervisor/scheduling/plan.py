"""What a run is to achieve, and in which order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from gemmtune.gemm import Shape
from gemmtune.ipc.messages import RowToVerify
from gemmtune.journal.records import Effort, Model, Span
from gemmtune.search.neighbours import anchors

_LARGE_M = 8192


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
    def anchors(self) -> set[Shape]:
        """Empty where calls were counted, since those decide the order."""
        by_layer = defaultdict(list)
        for shape in () if self.calls or self.checks_defaults else self.shapes:
            by_layer[shape.layer].append(shape)
        return {anchor for shapes in by_layer.values() for anchor in anchors(shapes)}

    def in_order(self) -> list[Shape]:
        """Anchors first, since the rest start from them. Then the largest, so that none is last.

        A layer's smallest anchor leads: it is cheap, and rules out most solutions for the others.
        One of about 2,000 tokens then does the same for the largest, where a poor solution is dear.
        Where calls were counted, the most work in all goes first instead.
        """
        if self.checks_defaults:
            return list(self.shapes)
        if self.calls:
            return sorted(self.shapes, key=lambda shape: -shape.flops * self.calls.get(shape, 1))
        by_layer = defaultdict(list)
        for anchor in sorted(self.anchors, key=lambda shape: shape.m):
            by_layer[anchor.layer].append(anchor)
        ranks = dict.fromkeys(self.anchors, 2)
        for ascending in by_layer.values():
            between = [each for each in ascending if _LARGE_M <= 4 * each.m <= ascending[-1].m]
            ranks |= dict.fromkeys(between[:1], 1) | {ascending[0]: 0}
        return sorted(self.shapes, key=lambda shape: (ranks.get(shape, 3), -shape.flops))
