"""Keeps a run's quarantine and the machine's memory of faults in step."""

from gemmtune.errors import StorageError
from gemmtune.gemm import Identity
from gemmtune.journal import memory
from gemmtune.journal.store import Journal
from gemmtune.supervisor.listener import Listener


class Recollection:
    """The memory is a convenience, so trouble with it is a notice and never ends a run."""

    def __init__(self, journal: Journal, identity: Identity, listener: Listener) -> None:
        self._quarantine, self._identity, self._listener = (
            journal.state.quarantine,
            identity,
            listener,
        )
        self._is_usable = True
        try:
            recalled = memory.recall(identity)
        except StorageError as error:
            recalled = {}
            self._give_up(error)
        new = [entry for entry in recalled.values() if entry.id not in self._quarantine]
        for entry in new:
            journal.append(entry)
        if new:
            listener.notice(
                f"Avoiding {len(new)} kernels that faulted in other runs with this build."
            )
        self._seen = dict(self._quarantine)

    def update(self) -> None:
        if self._seen == self._quarantine or not self._is_usable:
            return
        seen, self._seen = self._seen, dict(self._quarantine)
        changed = (entry for entry in self._seen.values() if seen.get(entry.id) != entry)
        try:
            memory.remember(
                self._identity, filter(memory.is_sure, changed), seen.keys() - self._seen
            )
        except StorageError as error:
            self._give_up(error)

    def _give_up(self, error: StorageError) -> None:
        self._is_usable = False
        self._listener.notice(f"Faults will not be remembered for other outputs: {error}")
