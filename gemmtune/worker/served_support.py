"""Which solutions the library supports at the sizes that consumers send to a shape's entry.

aiter launches a row's solution with no check. One that fails here is not wrong, and may still
serve the shape's own size.
"""

from gemmtune.gemm import SolutionId
from gemmtune.ipc.in_flight import LOAD_DEADLINE_S
from gemmtune.journal.codes import Phase
from gemmtune.sizes import ServedSizes, sizes_in
from gemmtune.worker.launcher import Launcher


class ServedSupport:
    """Asks the library about more sizes the nearer a solution is to winning, and never twice."""

    def __init__(self, launcher: Launcher, served: ServedSizes) -> None:
        self._launcher = launcher
        sizes = list(sizes_in(served.runs))
        # An odd size shows a kernel that needs whole tiles, the largest one that needs more room.
        telling = dict.fromkeys(m for m in (*served.samples, *sizes[-1:]) if m in served)
        self._telling_count = len(telling)
        self._sizes = list(telling | dict.fromkeys(sizes))
        self._passed_counts: dict[SolutionId, int] = {}
        self.unsupported_at: dict[SolutionId, int] = {}  # the first such M that was found

    def may_serve(self, solution_id: SolutionId) -> bool:
        """Says whether the solution is supported at the few most telling sizes."""
        return self._passes(solution_id, self._telling_count)

    def serves(self, solution_id: SolutionId) -> bool:
        """Says whether the solution is supported at every served size."""
        return self._passes(solution_id, len(self._sizes))

    def _passes(self, solution_id: SolutionId, count: int) -> bool:
        start, launcher = self._passed_counts.get(solution_id, 0), self._launcher
        if start < count and solution_id not in self.unsupported_at:
            launcher.worker.in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
            for m in self._sizes[start:count]:
                if not launcher.gemm.supported_at(m, [solution_id]):
                    self.unsupported_at[solution_id] = m
                    break
            self._passed_counts[solution_id] = count
        return solution_id not in self.unsupported_at
