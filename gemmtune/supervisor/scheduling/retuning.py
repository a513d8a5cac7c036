"""What --retune does to a journal before the work begins."""

from collections.abc import Sequence
from dataclasses import replace

from gemmtune.gemm import Shape
from gemmtune.journal.records import Outdated, Span
from gemmtune.journal.store import Journal
from gemmtune.sizes import Sizes
from gemmtune.supervisor.listener import Listener


def begin_retuning(
    journal: Journal, shapes: Sequence[Shape], spans: Sequence[Span], listener: Listener
) -> None:
    """The same command must resume, so one that was cut short is not begun again."""
    state = journal.state

    def has_outdated_ranges(span: Span) -> bool:
        layer, sizes = replace(span.shape, m=1), Sizes.of_runs(span.sizes)
        if not state.coverage.outdated.get(layer):
            return False
        for _, served in state.ranges(layer, Sizes(), only_current=True):
            sizes -= served
        return any(served & sizes for _, served in state.ranges(layer, Sizes()))

    if not state.outdated.isdisjoint(shapes) or any(map(has_outdated_ranges, spans)):
        listener.notice("Going on with the retuning that was cut short.")
        return
    layers = tuple(dict.fromkeys(replace(span.shape, m=1) for span in spans))
    journal.append(Outdated(tuple(shape for shape in shapes if shape in state.results), layers))
