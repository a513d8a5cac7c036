"""What --retune does to a journal before the work begins."""

from collections.abc import Sequence

from gemmtune.gemm import Shape
from gemmtune.journal.records import Outdated
from gemmtune.journal.store import Journal
from gemmtune.layers import LayerSizes
from gemmtune.supervisor.listener import Listener


def begin_retuning(
    journal: Journal, shapes: Sequence[Shape], sizes: Sequence[LayerSizes], listener: Listener
) -> None:
    """Marks the choices as outdated, unless an earlier retuning is still to be finished."""
    state, table = journal.state, journal.state.table

    def has_outdated_ranges(wanted: LayerSizes) -> bool:
        current = table.covered_sizes(wanted.layer, with_outdated=False)
        return bool((table.covered_sizes(wanted.layer) - current) & wanted.sizes)

    if not state.outdated.isdisjoint(shapes) or any(map(has_outdated_ranges, sizes)):
        listener.notice("Going on with the retuning that was cut short.")
        return
    layers = tuple(dict.fromkeys(each.layer for each in sizes))
    journal.append(Outdated(tuple(shape for shape in shapes if shape in state.results), layers))
