"""Keeps workers that have imported torch and touched no GPU, so that a death costs no import."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from gemmtune.fleet.processes.child import Child

# Beyond one for each GPU, which a reset takes at once: a fault costs two workers, since its rerun
# dies too, and the next fault may come before their replacements have imported torch.
_FOR_DEATHS_IN_A_ROW = 3
_SPARE_BYTES = 512 << 20  # generous, since torch's libraries are shared between processes
_SHARE_OF_MEMORY = 1 / 8
_UNHURRIED_INTERVAL_S = 30.0


@dataclass(frozen=True)
class Allowance:
    """This says how many spares a pool may keep, and how many may import at once."""

    spares: int = 1
    idle_cores: int = 0  # as many spares may import at once, without slowing a worker


def allowance(gpus: int, gpus_on_machine: int, cores: int, free_bytes: int) -> Allowance:
    """Returns the allowance of a pool with `gpus` of the machine's. Other pools get their share."""
    share = gpus / max(gpus, gpus_on_machine)
    affordable = int(free_bytes * share * _SHARE_OF_MEMORY / _SPARE_BYTES)
    idle_cores = int((cores - gpus_on_machine - 1) * share)  # the supervisor needs one
    return Allowance(max(1, min(gpus + _FOR_DEATHS_IN_A_ROW, affordable)), max(0, idle_cores))


class Spares:
    """These are the spare workers of one pool."""

    def __init__(self, spawn: Callable[[], Child]) -> None:
        self._spawn = spawn
        # One that dies stays here until the next `take`, so a failing import is no endless loop.
        self._children: list[Child] = []
        self._spawned_at = time.monotonic()

    def add(self) -> None:
        self._children.append(self._spawn())
        self._spawned_at = time.monotonic()

    def take(self) -> Child:
        """Removes and returns a spare, preferably one that has loaded, or else a new process."""
        for child in [each for each in self._children if each.has_ended()]:
            self._children.remove(child)
            child.close()
        if not self._children:
            self.add()
        child = min(self._children, key=lambda each: each.is_loading)
        self._children.remove(child)
        return child

    def replenish(self, allowed: Allowance, are_workers_loading: bool) -> None:
        """Starts as many spares as are allowed and will not slow the workers."""
        if len(self._children) >= allowed.spares:
            return
        importing = sum(child.is_loading for child in self._children)
        count = min(allowed.spares - len(self._children), allowed.idle_cores - importing)
        if not (allowed.idle_cores or importing or are_workers_loading):
            # An import takes the workers' time here. One is worth it; the rest only in a long run.
            is_due = time.monotonic() - self._spawned_at > _UNHURRIED_INTERVAL_S
            count = 1 if is_due or not self._children else 0
        for _ in range(count):
            self.add()

    def take_all(self) -> list[Child]:
        children, self._children = self._children, []
        return children
