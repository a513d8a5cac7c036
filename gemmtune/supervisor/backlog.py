"""Which shape comes next, and what a worker should know before it starts on it."""

import bisect
import time
from collections import Counter, deque
from collections.abc import Container, Iterable, Sequence
from itertools import chain, zip_longest

from gemmtune.gemm import Shape
from gemmtune.journal.store import Journal
from gemmtune.outcomes import Failed, Screened, Tuned
from gemmtune.supervisor.listener import Listener
from gemmtune.worker.messages import Tune

MAX_RETRIES = 3
_CHECKPOINT_INTERVAL_S = 2.0
_NEIGHBOURS_A_SIDE = 2


class Backlog:
    def __init__(self, journal: Journal, shapes: Sequence[Shape], listener: Listener) -> None:
        self._journal, self._state, self._listener = journal, journal.state, listener
        # The largest go first, so that the run does not end waiting for one of them.
        self._shapes = sorted(shapes, key=lambda shape: -shape.flops)
        self._queue: deque[Shape] = deque()
        self._open: set[Shape] = set()  # queued, or in some slot's hands
        self._unsaved: dict[Shape, tuple[float, Screened]] = {}
        self._tuned_sizes: dict[Shape, list[tuple[int, int, Shape]]] = {}
        self._retries: Counter[Shape] = Counter()
        self.torch_on_host: set[Shape] = set()  # where torch's own GPU work has ended a worker
        for shape in self._state.results:
            self._index(shape)

    def __len__(self) -> int:
        return len(self._open)

    def __contains__(self, shape: Shape | None) -> bool:
        return shape in self._open

    def reopen(self, banned: Container[str], shapes: Iterable[Shape] | None = None) -> None:
        """Queue every shape that lacks a result that still stands."""
        for shape in self._shapes if shapes is None else shapes:
            is_done = shape in self._state.failures or self._state.is_settled(shape, banned)
            if not is_done and shape not in self._open:
                self._open.add(shape)
                self._queue.append(shape)

    def take(self) -> Shape | None:
        while self._queue:
            if (shape := self._queue.popleft()) in self._open:
                return shape
        return None

    def put_back(self, shape: Shape, first: bool) -> None:
        self._queue.insert(0 if first else len(self._queue), shape)

    def record(self, result: Tuned) -> None:
        if result.shape not in self._state.results:
            self._index(result.shape)
        self._close(result)

    def fail(self, shape: Shape, reason: str) -> None:
        if shape in self._open:
            self._close(Failed(shape, reason))

    def charge_retry(self, shape: Shape, reason: str) -> None:
        """For a setback that is nobody's fault."""
        self._retries[shape] += 1
        if self._retries[shape] > MAX_RETRIES:
            self.fail(shape, f"given up after {MAX_RETRIES} retries: {reason}")

    def refund(self, shapes: Iterable[Shape]) -> None:
        self._retries -= Counter(shapes)

    def note_looks(self, looks: Screened) -> None:
        """Most shapes finish within one interval, and their looks never reach the journal."""
        _, unsaved = self._unsaved.setdefault(looks.shape, (time.monotonic(), looks))
        unsaved.times_us.update(looks.times_us)

    def checkpoint(self, shape: Shape | None = None) -> None:
        """Save the looks at one shape, or at all."""
        for each in list(self._unsaved) if shape is None else [shape]:
            if entry := self._unsaved.pop(each, None):
                self._journal.append(entry[1])

    def checkpoint_overdue(self) -> None:
        for shape, (since, _) in list(self._unsaved.items()):
            if time.monotonic() - since >= _CHECKPOINT_INTERVAL_S:
                self.checkpoint(shape)

    def job(self, shape: Shape) -> Tune:
        self.checkpoint(shape)
        screened = self._state.screened.get(shape, {})
        return Tune(
            shape,
            leads=self._leads(shape),
            screened={device: dict(times_us) for device, times_us in screened.items()},
            rejected={i: each.reason for i, each in self._state.rejected.get(shape, {}).items()},
            earlier=self._state.results.get(shape),
            torch_on_host=shape in self.torch_on_host,
        )

    def _close(self, outcome: Tuned | Failed) -> None:
        self._open.discard(outcome.shape)
        self._unsaved.pop(outcome.shape, None)
        self._journal.append(outcome)
        self._listener.finished(outcome)

    def _index(self, shape: Shape) -> None:
        sizes = self._tuned_sizes.setdefault(shape.layer, [])
        bisect.insort(sizes, (shape.m, len(sizes), shape))

    def _leads(self, shape: Shape) -> tuple[int, ...]:
        sizes = self._tuned_sizes.get(shape.layer, [])
        position = bisect.bisect(sizes, (shape.m,))
        near = sizes[max(0, position - _NEIGHBOURS_A_SIDE) : position + _NEIGHBOURS_A_SIDE]
        rankings = (self._state.results[neighbour].leaders for _, _, neighbour in near)
        by_rank = chain.from_iterable(zip_longest(*rankings))
        return tuple(dict.fromkeys(index for index in by_rank if index is not None))
