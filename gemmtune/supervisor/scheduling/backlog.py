"""Which shape comes next, and what a worker should know before it starts on it."""

import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from gemmtune.gemm import Device, Shape
from gemmtune.ipc.messages import LowerBoundsFound, Survived, Tune
from gemmtune.journal.records import (
    Effort,
    Failed,
    SavedLowerBounds,
    Screened,
    SpanFinished,
    Taken,
    Tuned,
)
from gemmtune.journal.store import Journal
from gemmtune.search.lower_bounds import LowerBounds
from gemmtune.search.neighbours import Neighbours
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.scheduling.plan import Plan
from gemmtune.supervisor.scheduling.shared_keys import SharedKeys
from gemmtune.supervisor.scheduling.spans import SpanBacklog
from gemmtune.supervisor.scheduling.waiting_shapes import WaitingShapes

_CHECKPOINT_INTERVAL_S = 2.0
_FAULTS_THAT_END_LOADING = 3  # unexplained ones: a long load would hardly ever get through


class Backlog:
    def __init__(self, journal: Journal, plan: Plan, listener: Listener) -> None:
        self._journal, self._state, self._listener = journal, journal.state, listener
        self._plan = plan
        self._rowless: deque[Shape] = deque()
        self._improvable: deque[Shape] = deque()  # they have had a result, so they can wait
        self._waiting_shapes = WaitingShapes()
        self._open: set[Shape] = set()  # queued, or in some GPU's hands
        self.spans = SpanBacklog(self._state, plan)
        self._unsaved: dict[Shape, tuple[float, Screened]] = {}
        self._torch_on_host: set[Shape] = set()  # where torch's own GPU work has ended a worker
        self._stale: set[Shape] = set()  # a rejection was voided while they were in hand
        self._withdrawals, self._releases = self._state.withdrawals, self._state.releases

    def __len__(self) -> int:
        """The shapes that are open, not counting spans."""
        return len(self._open)

    def __contains__(self, shape: Shape | None) -> bool:
        return shape in self._open or shape in self.spans.open

    @property
    def has_all_rows(self) -> bool:
        return not self._rowless and all(map(self._state.row, self._open))

    @property
    def crash_suspects(self) -> list[Shape]:
        return sorted(filter(self.__contains__, self._state.crashes.suspect_shapes), key=str)

    @cached_property
    def _places(self) -> dict[Shape, int]:
        return {shape: place for place, shape in enumerate(self._plan.in_order())}

    @cached_property
    def _shared_keys(self) -> SharedKeys:
        return SharedKeys(() if self._plan.checks_defaults else self._plan.shapes)

    @cached_property
    def _neighbours(self) -> Neighbours:
        neighbours = Neighbours()
        for result in self._state.results.values():
            if result.shape not in self._state.outdated:
                self._teach(neighbours, result)
        for saved in self._state.lower_bounds.values():
            neighbours.add_lower_bounds(
                saved.shape, LowerBounds(zlib.decompress(saved.indices), saved.times_us)
            )
        return neighbours

    def reopen(self, shapes: Iterable[Shape] | None = None) -> None:
        """Queue every shape that lacks a usable result."""
        asked = self._plan.shapes if shapes is None else filter(self._places.__contains__, shapes)
        reopened = [
            shape for shape in asked if shape not in self._open and not self._is_done(shape)
        ]
        self._open.update(reopened)
        for shape in sorted(reopened, key=lambda shape: self._places[shape]):
            self.put_back(shape, first=False)
        if shapes is None:
            self.spans.reopen()

    def follow_journal(self) -> None:
        """After a change to the quarantine or the rejections."""
        state = self._state
        if state.releases != self._releases:
            self.reopen()
        elif state.withdrawals != self._withdrawals:
            self.reopen(state.withdrawn())
            self.spans.reopen()
        self._withdrawals, self._releases = state.withdrawals, state.releases

    def take(
        self, should_leave: Callable[[Shape], bool], may_retune: Callable[[], bool]
    ) -> Shape | None:
        left = []
        while shape := self._next_in_line(may_retune):
            if shape in self._open and self._is_done(shape):
                self._open.remove(shape)  # its winner has been cleared meanwhile
            elif shape in self._open and (
                should_leave(shape) or self._shared_keys.must_wait(shape)
            ):
                left.append(shape)
            elif shape in self._open:
                break
        for each in reversed(left):
            self._queue_of(each).appendleft(each)
        if shape:
            self._shared_keys.in_hand.add(shape)
        if shape and shape in self._plan.fully_searched_shapes:
            self._waiting_shapes.note_taken(shape)
        if shape or not self.spans.has_queue or not may_retune():
            return shape
        # A span starts from what its layer's shapes have found.
        unfinished = {(each.n, each.k) for each in self._open}
        return self.spans.take(lambda span: (span.n, span.k) in unfinished or should_leave(span))

    def put_back(self, shape: Shape, first: bool) -> None:
        if shape in self.spans:
            self.spans.put_back(shape, first)
            return
        self._shared_keys.in_hand.discard(shape)
        self._requeue_waiting(shape)
        queue = self._queue_of(shape)
        is_withdrawn = queue is self._improvable and not self._state.row(shape)
        queue.insert(0 if first or is_withdrawn else len(queue), shape)

    def finish(self, job: Tune, outcome: Tuned | Failed | Survived) -> None:
        """The quarantine and the rejections may have changed while it was on its way."""
        shape, state = job.shape, self._state
        is_stale = not job.rejected.keys() <= state.rejected.get(shape, {}).keys()
        (self._stale.add if is_stale else self._stale.discard)(shape)
        if isinstance(outcome, Survived):
            self._journal.append(SpanFinished(shape))
            self._listener.covered(shape, job.sizes)
            self.spans.close(shape)
            self.spans.reopen([shape])
        elif isinstance(outcome, Tuned):
            self._teach(self._neighbours, outcome)
            self._close(outcome)
            self.reopen([shape])
            self.spans.follow_row(outcome)
        elif is_stale or not all(kernel in state.quarantine for kernel in outcome.skipped):
            self.put_back(shape, first=True)
        else:
            self.fail(outcome)

    def fail(self, failure: Failed) -> None:
        if failure.shape in self._open:
            self._close(failure)
        elif failure.shape in self.spans.open:
            self.spans.close(failure.shape)
            self._journal.append(failure)
            self._listener.notice(f"Not covered up to {failure.shape}: {failure.reason}.")

    def keep_torch_on_host(self, shape: Shape) -> None:
        self._torch_on_host.add(shape)

    def note_looks(self, looks: Screened) -> None:
        """Most shapes finish within one interval, and their looks never reach the journal."""
        _, unsaved = self._unsaved.setdefault(looks.shape, (time.monotonic(), looks))
        unsaved.times_us.update(looks.times_us)

    def note_lower_bounds(self, found: LowerBoundsFound) -> None:
        shape, bounds = found.shape, found.bounds
        self._neighbours.add_lower_bounds(shape, bounds)
        self._journal.append(
            SavedLowerBounds(shape, zlib.compress(bounds.solution_ids, 1), bounds.times_us)
        )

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

    def job(self, shape: Shape, device: Device | None = None) -> Tune:
        self.checkpoint(shape)
        self._journal.append(Taken(shape, device, round(time.time(), 3)))
        state = self._state
        job = Tune(
            shape,
            audit=self._plan.audit,
            hints=self._neighbours.hints(shape),
            rejected={i: each.reason for i, each in state.rejected.get(shape, {}).items()},
            torch_on_host=shape in self._torch_on_host,
            announce_launches=shape in state.crashes.suspect_shapes,
            checks_default=self._plan.checks_defaults,
            may_load_gpu=len(state.gpus.on_working_gpus()) < _FAULTS_THAT_END_LOADING,
        )
        if shape in self.spans:
            sizes, kernels = self.spans.next_job(shape)
            candidates = self._neighbours.leaders_around(shape, sizes.first)
            return replace(job, sizes=sizes, row_leaders=candidates, kernels_to_try_first=kernels)
        is_hurried = self._plan.budget_s is not None and state.row(shape) is None
        row = self._plan.rows_to_verify.get(shape)
        is_stale = shape in state.stale or shape in self._stale
        return replace(
            job,
            effort=Effort.QUICK if is_hurried else self._plan.effort,
            time_aiter=self._plan.time_aiter,
            screened={gpu: dict(times) for gpu, times in state.screened.get(shape, {}).items()},
            earlier=None if is_stale else state.results.get(shape),
            is_earlier_intact=state.is_intact(shape) and self._is_enough(shape),
            row_to_verify=row,
            others_picks=self._shared_keys.others_picks(shape, state),
            may_load_gpu=job.may_load_gpu and not is_hurried,
            times_padded_sizes=not (self._plan.spans or (row and row.is_exact)),
        )

    def _next_in_line(self, may_retune: Callable[[], bool]) -> Shape | None:
        while self._rowless:
            if not self._should_wait(shape := self._rowless.popleft()):
                return shape
            self._waiting_shapes.add(shape)
        waiting = self._waiting_shapes.take(lambda shape: self._places[shape])
        return waiting or (
            self._improvable.popleft() if self._improvable and may_retune() else None
        )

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
            shape not in plan.fully_searched_shapes
            and self._waiting_shapes.has_anchor_in_hand(shape)
            and not self._neighbours.is_bracketed(shape)
        )

    def _requeue_waiting(self, shape: Shape) -> None:
        """To the front, where they were, so that the largest do not come last."""
        if shape in self._plan.fully_searched_shapes:
            self._rowless.extendleft(reversed(self._waiting_shapes.release(shape)))

    def _queue_of(self, shape: Shape) -> deque[Shape]:
        return self._improvable if shape in self._state.results else self._rowless

    def _is_done(self, shape: Shape) -> bool:
        state = self._state
        return shape in state.failures or (state.is_settled(shape) and self._is_enough(shape))

    def _is_enough(self, shape: Shape) -> bool:
        result, plan = self._state.results[shape], self._plan
        is_thorough = result.search.effort >= plan.effort and shape not in self._stale
        return is_thorough and (result.audit.wanted or not plan.audit)

    def _close(self, outcome: Tuned | Failed) -> None:
        self._open.discard(outcome.shape)
        self._shared_keys.in_hand.discard(outcome.shape)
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
