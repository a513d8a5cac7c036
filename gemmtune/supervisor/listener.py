"""How a run tells its user what is happening."""

from gemmtune.journal.records import Failed, Tuned
from gemmtune.layers import LayerSizes


class Listener:
    """Hears of a run's progress. This one ignores everything, and subclasses print."""

    def notice(self, text: str) -> None:
        """Hears something that the user should read at once."""

    def begun(self, total: int, remaining: int) -> None:
        """Hears that work has begun, with the number of shapes and of those still to do."""

    def finished(self, outcome: Tuned | Failed) -> None:
        """Hears that one shape has its row, or has been given up."""

    def progressed(self, total: int, remaining: int, faults: int) -> None:
        """Hears the counts of shapes and faults many times a second, changed or not.

        The total grows when a row of an earlier run is withdrawn, and has to be chosen again.
        """

    def covered(self, sizes: LayerSizes) -> None:
        """Hears that the job for these token counts has ended."""

    def covering(self, total_sizes: int, remaining_sizes: int) -> None:
        """Hears the counts of further token counts after `progressed`, if the run has any."""
