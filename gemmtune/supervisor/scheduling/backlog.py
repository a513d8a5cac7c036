"""Which shape comes next, and what a worker should know before it starts on it."""

import time
from collections import Counter, deque
from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile

from gemmtune.gemm import Shape
from gemmtune.ipc.messages import Surveyed, Tune
from gemmtune.journal.records import Effort, Failed, Screened, Taken, Tuned
from gemmtune.journal.store import Journal
from gemmtune.search.neighbours import Neighbours
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.scheduling.plan import Plan
from gemmtune.supervisor.scheduling.waiting_shapes import WaitingShapes

MAX_RETRIES = 3
MAX_LOSSES = 5  # pre-emption is common, but the shape may be what takes the nodes down
_CHECKPOINT_INTERVAL_S = 2.0


class Backlog:
    def __init__(self, journal: Journal, plan: Plan, listener: Listener) -> None:
        self._journal, self._state, self._listener = journal, journal.state, listener
        self._plan = plan
        self._rowless: deque[Shape] = deque()
        self._improvable: deque[Shape] = deque()  # they have a row, so they can wait
        self._waiting_shapes = WaitingShapes()
        self._open: set[Shape] = set()  # queued, or in some slot's hands
        self._failed_under: dict[Shape, frozenset[str]] = {}  # the quarantine at the time
        self._unsaved: dict[Shape, tuple[float, Screened]] = {}
        self._retries: Counter[Shape] = Counter()
        self._losses: Counter[Shape] = Counter()
        self.torch_on_host: set[Shape] = set()  # where torch's own GPU work has ended a worker

    def __len__(self) -> int:
        return len(self._open)

    def __contains__(self, shape: Shape | None) -> bool:
        return shape in self._open

    @property
    def is_covered(self) -> bool:
        """Every open shape has a row already."""
        return not self._rowless and all(map(self._state.row, self._open))

    @property
    def crash_suspects(self) -> list[Shape]:
        return sorted(self._state.crashes.suspect_shapes & self._open, key=str)

    @cached_property
    def _places(self) -> dict[Shape, int]:
        return {shape: place for place, shape in enumerate(self._plan.in_order())}

    @cached_property
    def _neighbours(self) -> Neighbours:
        neighbours = Neighbours()
        for result in self._state.results.values():
            self._teach(neighbours, result)
        return neighbours

    def reopen(self, quarantined: frozenset[str], shapes: Iterable[Shape] | None = None) -> None:
        """Queue every shape that lacks a usable result."""
        reopened = []
        for shape in self._plan.shapes if shapes is None else shapes:
            if not self._failed_under.get(shape, quarantined) <= quarantined:
                # It may have failed for want of a kernel that has been released since.
                del self._failed_under[shape]
                self._state.failures.pop(shape, None)  # its next outcome tells the journal
            if shape not in self._open and not self._is_done(shape, quarantined):
                self._open.add(shape)
                reopened.append(shape)
        # The rerun of a quarantined kernel may be at a shape that this run was not asked for.
        for shape in sorted(reopened, key=lambda shape: self._places.get(shape, 0)):
            self.put_back(shape, first=False)

    def reopen_withdrawn(self, quarantined: frozenset[str]) -> None:
        """Does as much as `reopen` if no kernel was released, without a look at every shape."""
        self.reopen(
            quarantined, [shape for shape in self._state.withdrawn() if shape in self._places]
        )

    def take(self) -> Shape | None:
        while shape := self._next_in_line():
            if shape in self._open:
                if shape in self._plan.anchors:
                    self._waiting_shapes.note_taken(shape)
                return shape
        return None

    def put_back(self, shape: Shape, first: bool) -> None:
        self._requeue_waiting(shape)
        queue = self._improvable if self._state.row(shape) else self._rowless
        queue.insert(0 if first else len(queue), shape)

    def record(self, result: Tuned) -> None:
        self._teach(self._neighbours, result)
        self._close(result)

    def fail(self, failure: Failed, quarantined: frozenset[str] = frozenset()) -> None:
        if failure.shape in self._open:
            self._failed_under[failure.shape] = quarantined
            self._close(failure)

    def charge_retry(self, shape: Shape, reason: str) -> None:
        """For a setback that is nobody's fault."""
        self._retries[shape] += 1
        if self._retries[shape] > MAX_RETRIES:
            self.fail(Failed(shape, f"given up after {MAX_RETRIES} retries: {reason}"))

    def charge_loss(self, shape: Shape, reason: str) -> bool:
        """For work in hand on a device that left. Says whether the shape may be run again."""
        self._losses[shape] += 1
        if self._losses[shape] < MAX_LOSSES:
            return True
        self.fail(
            Failed(shape, f"{MAX_LOSSES} nodes were lost with it in hand, the last: {reason}")
        )
        return False

    def refund(self, shapes: Iterable[Shape]) -> None:
        self._retries -= Counter(shapes)

    def note_looks(self, looks: Screened) -> None:
        """Most shapes finish within one interval, and their looks never reach the journal."""
        _, unsaved = self._unsaved.setdefault(looks.shape, (time.monotonic(), looks))
        unsaved.times_us.update(looks.times_us)

    def note_survey(self, surveyed: Surveyed) -> None:
        self._neighbours.add_survey(surveyed.shape, surveyed.survey)

    def checkpoint(self, shape: Shape | None = None) -> None:
        """Save the looks at one shape, or at all."""
        for each in list(self._unsaved) if shape is None else [shape]:
            if entry := self._unsaved.pop(each, None):
                self._journal.append(entry[1])

    def checkpoint_overdue(self) -> None:
        overdue_since = time.monotonic() - _CHECKPOINT_INTERVAL_S
        oldest_first = self._unsaved.values()
        for _, looks in list(takewhile(lambda entry: entry[0] <= overdue_since, oldest_first)):
            self.checkpoint(looks.shape)

    def job(self, shape: Shape) -> Tune:
        self.checkpoint(shape)
        self._journal.append(Taken(shape))
        state = self._state
        is_covering = self._plan.budget_s is not None and state.row(shape) is None
        return Tune(
            shape,
            effort=Effort.QUICK if is_covering else self._plan.effort,
            audit=self._plan.audit,
            time_aiter=self._plan.time_aiter,
            hints=self._neighbours.hints(shape),
            screened={gpu: dict(times) for gpu, times in state.screened.get(shape, {}).items()},
            rejected={i: each.reason for i, each in state.rejected.get(shape, {}).items()},
            earlier=state.results.get(shape),
            row_to_verify=self._plan.rows_to_verify.get(shape),
            torch_on_host=shape in self.torch_on_host,
            announce_launches=shape in state.crashes.suspect_shapes,
        )

    def _next_in_line(self) -> Shape | None:
        while self._rowless:
            if not self._should_wait(shape := self._rowless.popleft()):
                return shape
            self._waiting_shapes.add(shape)
        waiting = self._waiting_shapes.take(lambda shape: self._places.get(shape, 0))
        return waiting or (self._improvable.popleft() if self._improvable else None)

    def _should_wait(self, shape: Shape) -> bool:
        plan = self._plan
        # A quick or an exhaustive search, or verifying a row, takes as long either way.
        if (
            plan.effort is not Effort.FULL
            or plan.budget_s is not None
            or shape in plan.rows_to_verify
        ):
            return False
        return (
            shape not in plan.anchors
            and self._waiting_shapes.has_anchor_in_hand(shape)
            and not self._neighbours.is_bracketed(shape)
        )

    def _requeue_waiting(self, shape: Shape) -> None:
        """To the front, where they were, so that the largest do not come last."""
        if shape in self._plan.anchors:
            self._rowless.extendleft(reversed(self._waiting_shapes.release(shape)))

    def _is_done(self, shape: Shape, quarantined: frozenset[str]) -> bool:
        if shape in self._state.failures:
            return True
        if not self._state.is_settled(shape, quarantined):
            return False
        row = self._state.results[shape]
        return row.search.effort >= self._plan.effort and (row.audit.wanted or not self._plan.audit)

    def _close(self, outcome: Tuned | Failed) -> None:
        self._open.discard(outcome.shape)
        self._requeue_waiting(outcome.shape)
        self._unsaved.pop(outcome.shape, None)
        self._journal.append(outcome)
        self._listener.finished(outcome)

    def _teach(self, neighbours: Neighbours, result: Tuned) -> None:
        # A verified row was not searched for, and has few leaders to show.
        is_thorough = (
            result.search.effort >= Effort.FULL and result.shape not in self._plan.rows_to_verify
        )
        neighbours.add(result.shape, result.search.leaders, is_thorough)
