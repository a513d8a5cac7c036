"""Shapes that a consumer cannot tell apart, such as a gradient with and without beta.

Their entry needs one solution that is safe for all. So they take turns, and each also audits what
the earlier ones chose.
"""

from collections.abc import Iterable

from gemmtune.choices import ChoiceTable
from gemmtune.consumers.served_calls import shapes_sharing_keys
from gemmtune.gemm import Shape, SolutionId


class SharedKeys:
    """Knows which of a run's shapes share a key, and which of them a worker has in hand."""

    def __init__(self, shapes: Iterable[Shape]) -> None:
        self._sharing = {shape: group for group in shapes_sharing_keys(shapes) for shape in group}
        self.in_hand: set[Shape] = set()

    def must_wait(self, shape: Shape) -> bool:
        return any(other in self.in_hand for other in self._others(shape))

    def others_picks(self, shape: Shape, table: ChoiceTable) -> tuple[SolutionId, ...]:
        """Returns the best choice of each other shape with this one's key."""
        best = (
            choices[0] for other in self._others(shape) if (choices := table.row_choices(other))
        )
        return tuple(dict.fromkeys(choice.solution.index for choice in best))

    def _others(self, shape: Shape) -> list[Shape]:
        return [other for other in self._sharing.get(shape, ()) if other != shape]
