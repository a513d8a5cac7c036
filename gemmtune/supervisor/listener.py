"""How a run tells its user what is happening."""

from gemmtune.gemm import Shape
from gemmtune.journal.records import Failed, Tuned
from gemmtune.sizes import Sizes


class Listener:
    """This one ignores everything."""

    def notice(self, text: str) -> None: ...

    def begun(self, total: int, remaining: int) -> None: ...

    def finished(self, outcome: Tuned | Failed) -> None: ...

    def progressed(self, remaining: int, faults: int) -> None:
        """Called many times a second, whether or not anything changed."""

    def covered(self, shape: Shape, sizes: Sizes) -> None: ...

    def covering(self, total_sizes: int, remaining_sizes: int) -> None:
        """Called after `progressed`, if the run covers any token counts."""
