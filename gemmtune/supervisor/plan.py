"""What a run is to achieve, and in which order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gemmtune.gemm import Shape
from gemmtune.outcomes import Effort
from gemmtune.search.neighbours import anchors
from gemmtune.worker.messages import Claim


@dataclass(frozen=True)
class Plan:
    shapes: Sequence[Shape]
    effort: Effort = Effort.FULL
    audit: bool = True
    budget_s: float | None = None
    calls: Mapping[Shape, int] = field(default_factory=dict)
    claims: Mapping[Shape, Claim] = field(default_factory=dict)

    def in_order(self) -> list[Shape]:
        """Anchors first, since the rest start from them. Then the largest, so that none is last.

        Where calls were counted, the most work in all goes first instead.
        """
        if self.calls:
            return sorted(self.shapes, key=lambda shape: -shape.flops * self.calls.get(shape, 1))
        by_layer = defaultdict(list)
        for shape in self.shapes:
            by_layer[shape.layer].append(shape)
        anchored = {anchor for shapes in by_layer.values() for anchor in anchors(shapes)}
        return sorted(self.shapes, key=lambda shape: (shape not in anchored, -shape.flops))
