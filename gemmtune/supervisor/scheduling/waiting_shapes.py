"""Shapes that wait while other GPUs search their layer's anchors."""

from collections import deque
from collections.abc import Callable

from gemmtune.gemm import Shape


class WaitingShapes:
    """Started now, each would be searched in full. After its anchors it takes a fraction."""

    def __init__(self) -> None:
        self._anchors_in_hand: dict[Shape, set[Shape]] = {}  # by layer, as is the next
        self._waiting: dict[Shape, deque[Shape]] = {}

    def note_taken(self, anchor: Shape) -> None:
        self._anchors_in_hand.setdefault(anchor.layer, set()).add(anchor)

    def has_anchor_in_hand(self, shape: Shape) -> bool:
        return bool(self._anchors_in_hand) and shape.layer in self._anchors_in_hand

    def add(self, shape: Shape) -> None:
        self._waiting.setdefault(shape.layer, deque()).append(shape)

    def release(self, anchor: Shape) -> deque[Shape]:
        """It is in hand no more, so these shapes' prospects have changed."""
        layer = anchor.layer
        in_hand = self._anchors_in_hand.get(layer, set())
        in_hand.discard(anchor)
        if not in_hand:
            self._anchors_in_hand.pop(layer, None)
        return self._waiting.pop(layer, deque())

    def take(self, place: Callable[[Shape], int]) -> Shape | None:
        """The first of them all, for a GPU that would otherwise stand idle."""
        queues = (queue for queue in self._waiting.values() if queue)
        first = min(queues, key=lambda queue: place(queue[0]), default=None)
        return first.popleft() if first else None
