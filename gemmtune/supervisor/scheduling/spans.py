"""Which token counts are to be covered, cut into spans that are one job each."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from gemmtune.consumers.aiter.padding import CAPPED_M, captured_sizes, serves_all_larger
from gemmtune.gemm import Shape, kernel_id
from gemmtune.journal.coverage import MAX_COVERED_M, covered_layer
from gemmtune.journal.records import Covered, Span, Tuned
from gemmtune.journal.state import State
from gemmtune.sizes import Sizes
from gemmtune.supervisor.scheduling.plan import Plan
from gemmtune.supervisor.scheduling.released_kernels import sizes_to_try_again

_FIRST_SPAN, _LONGEST_SPAN = 256, 4096  # between them, each is as long as all before it


def plan_spans(plan: Plan, tuned: Sequence[Shape]) -> tuple[Span, ...]:
    """`tuned` are the plan's shapes that get a row of ours. No size of the plan is in a span."""
    if plan.up_to == 0:
        return ()
    of_models = {layer.shape: layer.up_to for model in plan.models for layer in model.layers}
    wanted: dict[Shape, Sizes] = defaultdict(Sizes)
    for shape in tuned:
        if layer := covered_layer(shape):
            wanted[layer] |= Sizes.between(1, plan.up_to or of_models.get(layer, 0))
            wanted[layer] |= captured_sizes(shape) if shape.m <= MAX_COVERED_M else Sizes()
    for layer, sizes in wanted.items():
        if CAPPED_M in sizes and serves_all_larger(layer, CAPPED_M):
            wanted[layer] |= captured_sizes(replace(layer, m=CAPPED_M))
    for shape in plan.shapes:
        if (layer := covered_layer(shape)) and layer in wanted and shape.m <= MAX_COVERED_M:
            wanted[layer] -= Sizes.of([shape.m])
    return spans_of(wanted)


def spans_of(wanted: Mapping[Shape, Sizes]) -> tuple[Span, ...]:
    return tuple(span for layer, sizes in wanted.items() for span in _cut(layer, sizes))


def _cut(layer: Shape, sizes: Sizes) -> Iterable[Span]:
    first, last = 1, _FIRST_SPAN
    while first <= sizes.last:
        if part := sizes & Sizes.between(first, last):
            yield Span(replace(layer, m=part.last), part.runs)
        first, last = last + 1, last + min(last, _LONGEST_SPAN)


class SpanBacklog:
    """A span goes by the shape of its largest size."""

    def __init__(self, state: State, plan: Plan) -> None:
        self._state, self._plan = state, plan
        # The longest first, so that none is left running alone; under a budget, decoding's.
        ordered = sorted(plan.spans, key=lambda s: s.shape.m if plan.budget_s else -s.shape.flops)
        self._sizes = {span.shape: Sizes.of_runs(span.sizes) for span in ordered}
        self._queue: deque[Shape] = deque()
        self.open: set[Shape] = set()  # queued, or in some GPU's hands
        # Once in a run, or faults that are laid to ever new kernels could keep it from ending.
        self._tried_again: dict[Shape, Sizes] = defaultdict(Sizes)
        self.total_sizes = sum(map(len, self._sizes.values()))
        self.open_sizes = 0

    def __contains__(self, shape: Shape | None) -> bool:
        return shape in self._sizes

    def next_job(self, shape: Shape) -> tuple[Sizes, tuple[str, ...]]:
        """Its sizes, and the kernels to try first."""
        sizes, released = self._missing(shape), self._to_try_again(shape)
        for each in released.values():
            sizes |= each
            self._tried_again[shape] |= each
        # With none, its worker died after its last report. That size is done again.
        return sizes or Sizes.of([shape.m]), (*self._plan.span_kernels.get(shape, ()), *released)

    def _has_work(self, shape: Shape) -> bool:
        return bool(self._missing(shape) or self._to_try_again(shape))

    def _to_try_again(self, shape: Shape) -> dict[str, Sizes]:
        untried = self._sizes[shape] - self._tried_again[shape]
        by_kernel = sizes_to_try_again(self._state, replace(shape, m=1))
        return {kernel: left for kernel, sizes in by_kernel.items() if (left := sizes & untried)}

    def _missing(self, shape: Shape) -> Sizes:
        state = self._state

        def is_settled(record: Covered) -> bool:
            default = record.unsafe_default
            is_cleared = default is not None and state.allows(record.shape, default)
            return not is_cleared and (record.is_audited or not self._plan.audit)

        sizes = self._sizes[shape]
        for checked in state.checked_defaults if self._plan.checks_defaults else ():
            if checked.shape == shape and (
                checked.passed or not state.allows(shape, checked.solution)
            ):
                sizes -= Sizes.of_runs(checked.sizes)
        for record, served in state.ranges(replace(shape, m=1), Sizes(), only_current=True):
            sizes -= served if is_settled(record) else Sizes()
        return sizes

    def reopen(self, shapes: Iterable[Shape] | None = None) -> None:
        for shape in self._sizes if shapes is None else shapes:
            if not (shape in self.open or shape in self._state.failures) and self._has_work(shape):
                self.open.add(shape)
                self.open_sizes += len(self._sizes[shape])
                self._queue.append(shape)

    def follow_row(self, row: Tuned) -> None:
        """A released kernel that wins a row may win the sizes around it too."""
        layer = replace(row.shape, m=1)
        if kernel_id(row.solution.kernel) in self._state.coverage.chosen_without.get(layer, ()):
            self.reopen(shape for shape in self._sizes if replace(shape, m=1) == layer)

    def take(self, should_wait: Callable[[Shape], bool]) -> Shape | None:
        while shape := next((each for each in self._queue if not should_wait(each)), None):
            self._queue.remove(shape)
            if shape in self.open and self._has_work(shape):
                return shape
            self.close(shape)  # what had withdrawn its ranges has been cleared meanwhile
        return None

    def put_back(self, shape: Shape, first: bool) -> None:
        self._queue.insert(0 if first else len(self._queue), shape)

    def close(self, shape: Shape) -> None:
        if shape in self.open:
            self.open.remove(shape)
            self.open_sizes -= len(self._sizes[shape])

    @property
    def has_queue(self) -> bool:
        return bool(self._queue)
