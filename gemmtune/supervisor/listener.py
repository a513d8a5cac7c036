"""How a run tells its user what is happening."""

from gemmtune.journal.records import Failed, Tuned


class Listener:
    """This one ignores everything."""

    def notice(self, text: str) -> None: ...

    def begun(self, total: int, remaining: int) -> None: ...

    def finished(self, outcome: Tuned | Failed) -> None: ...

    def progressed(self, remaining: int, faults: int) -> None:
        """Called many times a second, whether or not anything changed."""
