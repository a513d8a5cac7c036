"""Which solutions the library supports at the sizes that aiter pads to a shape's row.

aiter launches a row's solution with no check. One that fails here is not wrong, and may still
serve the shape's own size.
"""

from collections.abc import Callable

from gemmtune.formats.aiter.padding import routed_samples, routed_sizes
from gemmtune.ipc.in_flight import LOAD_DEADLINE_S
from gemmtune.journal.records import Phase
from gemmtune.worker.launcher import Launcher


class RoutedSupport:
    """Asks about more sizes the closer a solution gets to the row, and about none twice."""

    def __init__(self, launcher: Launcher, matters: Callable[[int], bool] = bool) -> None:
        self._launcher = launcher
        sizes = routed_sizes(launcher.shape)
        # An odd size shows a kernel that needs whole tiles, the largest one that needs more room.
        telling = dict.fromkeys([*routed_samples(launcher.shape), *sizes[-1:]])
        self._telling_count = sum(map(matters, telling))
        self._sizes = list(filter(matters, telling | dict.fromkeys(sizes)))
        self._passed_counts: dict[int, int] = {}
        self.unsupported_at: dict[int, int] = {}  # by index, the first such M that was found

    def may_serve(self, index: int) -> bool:
        """No size has ruled it out, and the few most telling ones have been tried."""
        return self._passes(index, self._telling_count)

    def serves(self, index: int) -> bool:
        return self._passes(index, len(self._sizes))

    def _passes(self, index: int, count: int) -> bool:
        start, launcher = self._passed_counts.get(index, 0), self._launcher
        if start < count and index not in self.unsupported_at:
            launcher.worker.in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
            for m in self._sizes[start:count]:
                if not launcher.gemm.supported_at(m, [index]):
                    self.unsupported_at[index] = m
                    break
            self._passed_counts[index] = count
        return index not in self.unsupported_at
