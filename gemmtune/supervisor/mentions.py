"""Which solutions a published file may name, so that only a bar on one of those rewrites it."""

from collections.abc import Iterable, Mapping, Sequence

from gemmtune.gemm import Shape, Solution, kernel_id
from gemmtune.journal.state import State


class Mentions:
    """As of the file's writing: it keeps a solution that a later result has replaced."""

    def __init__(
        self, solutions: Mapping[Shape, Sequence[Solution]], other_kernels: Iterable[str] = ()
    ) -> None:
        self._solutions = solutions
        names = {solution.kernel for each in solutions.values() for solution in each}
        self._kernels = set(map(kernel_id, names.union(other_kernels)))

    def are_barred(self, state: State) -> bool:
        """Any of them."""
        return not self._kernels.isdisjoint(state.quarantine) or any(
            solution.index in rejected
            for shape, rejected in state.rejected.items()
            for solution in self._solutions.get(shape, ())
        )
