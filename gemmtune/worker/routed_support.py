"""Which solutions the library supports at the sizes that aiter pads to a shape's row.

aiter launches a row's solution with no check. One that fails here is not wrong, and may still
serve the shape's own size.
"""

from collections.abc import Callable

from gemmtune.consumers.aiter.padding import routed_samples, routed_sizes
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

    def may_serve(self, solution_id: int) -> bool:
        """No size has ruled it out, and the few most telling ones have been tried."""
        return self._passes(solution_id, self._telling_count)

    def serves(self, solution_id: int) -> bool:
        return self._passes(solution_id, len(self._sizes))

    def _passes(self, solution_id: int, count: int) -> bool:
        start, launcher = self._passed_counts.get(solution_id, 0), self._launcher
        if start < count and solution_id not in self.unsupported_at:
            launcher.worker.in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
            for m in self._sizes[start:count]:
                if not launcher.gemm.supported_at(m, [solution_id]):
                    self.unsupported_at[solution_id] = m
                    break
            self._passed_counts[solution_id] = count
        return solution_id not in self.unsupported_at
