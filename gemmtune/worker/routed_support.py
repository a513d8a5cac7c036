"""Which solutions the library supports at the sizes that aiter pads to a shape's row.

aiter launches a row's solution with no check. One that fails here is not wrong, and may still
serve the shape's own size.
"""

from collections.abc import Sequence

from gemmtune.formats.aiter.padding import routed_samples, routed_sizes
from gemmtune.ipc.in_flight import LOAD_DEADLINE_S
from gemmtune.journal.records import Phase
from gemmtune.worker.launcher import Launcher

_SIZES_FOR_CONTENDERS = 512  # all, up to the row for 1,024


class RoutedSupport:
    """Asks about more sizes the closer a solution gets to the row, and about none twice."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        sizes = routed_sizes(launcher.shape)
        # An odd size shows a kernel that needs whole tiles, the largest one that needs more room.
        telling = dict.fromkeys([*routed_samples(launcher.shape), *sizes[-1:]])
        self._telling_count = len(telling)
        self._sizes = list(telling | dict.fromkeys(sizes))
        self._passed_counts: dict[int, int] = {}
        self.unsupported_at: dict[int, int] = {}  # by index, the first such M that was found

    def may_serve(self, index: int) -> bool:
        """No size has ruled it out, and the few most telling ones have been tried."""
        return self._all_pass([index], self._telling_count)

    def all_may_race(self, contenders: Sequence[int]) -> bool:
        return self._all_pass(contenders, _SIZES_FOR_CONTENDERS)

    def serves(self, index: int) -> bool:
        return self._all_pass([index], len(self._sizes))

    def _all_pass(self, indices: Sequence[int], count: int) -> bool:
        passed, launcher = self._passed_counts, self._launcher
        left = [index for index in indices if index not in self.unsupported_at]
        start = min((passed.get(index, 0) for index in left), default=count)
        for position, m in enumerate(self._sizes[start:count], start):
            if not left:
                break
            launcher.worker.in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
            asked = [index for index in left if passed.get(index, 0) == position]
            supported = launcher.gemm.supported_at(m, asked)
            passed.update(dict.fromkeys(supported, position + 1))
            for index in set(asked).difference(supported):
                self.unsupported_at[index] = m
                left.remove(index)
        return len(left) == len(indices)
