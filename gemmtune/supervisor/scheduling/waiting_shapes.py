"""Shapes that wait while other GPUs search their neighbours in full."""

from collections import deque
from collections.abc import Callable, Hashable

from gemmtune.gemm import Shape
from gemmtune.search.neighbours import neighbour_key


class WaitingShapes:
    """Holds back shapes that would be searched in full now, and take a fraction of that later."""

    def __init__(self) -> None:
        self._full_searches: dict[Hashable, set[Shape]] = {}  # by neighbour key, as is the next
        self._waiting: dict[Hashable, deque[Shape]] = {}

    def note_full_search(self, shape: Shape) -> None:
        self._full_searches.setdefault(neighbour_key(shape), set()).add(shape)

    def has_neighbour_in_full_search(self, shape: Shape) -> bool:
        return bool(self._full_searches) and neighbour_key(shape) in self._full_searches

    def add(self, shape: Shape) -> None:
        self._waiting.setdefault(neighbour_key(shape), deque()).append(shape)

    def end_full_search(self, shape: Shape) -> deque[Shape]:
        """Returns the shapes that waited for this one, whose prospects have now changed."""
        key = neighbour_key(shape)
        in_hand = self._full_searches.get(key, set())
        in_hand.discard(shape)
        if not in_hand:
            self._full_searches.pop(key, None)
        return self._waiting.pop(key, deque())

    def take(self, place: Callable[[Shape], int]) -> Shape | None:
        """Returns the first of them all, for a GPU that would otherwise stand idle."""
        queues = (queue for queue in self._waiting.values() if queue)
        first = min(queues, key=lambda queue: place(queue[0]), default=None)
        return first.popleft() if first else None
