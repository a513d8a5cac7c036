"""Saves the screening times of unfinished shapes, so that a resumed run can use them."""

import time
from dataclasses import dataclass, field
from itertools import takewhile

from gemmtune.gemm import Device, Shape, SolutionId
from gemmtune.journal.records import Screened
from gemmtune.journal.store import Journal

_INTERVAL_S = 2.0


@dataclass
class _Unsaved:
    device: Device
    since: float
    times_us: dict[SolutionId, float] = field(default_factory=dict)


class Checkpoints:
    """Holds times back for a moment. Most shapes finish within it, and theirs are never written."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._unsaved: dict[Shape, _Unsaved] = {}  # the oldest first

    def add(self, screened: Screened) -> None:
        new = _Unsaved(screened.device, time.monotonic())
        self._unsaved.setdefault(screened.shape, new).times_us.update(screened.times_us)

    def discard(self, shape: Shape) -> None:
        self._unsaved.pop(shape, None)

    def save(self, shape: Shape) -> None:
        if unsaved := self._unsaved.pop(shape, None):
            self._journal.append(Screened(shape, unsaved.device, tuple(unsaved.times_us.items())))

    def save_overdue(self) -> None:
        due_since = time.monotonic() - _INTERVAL_S
        for shape in list(takewhile(lambda s: self._unsaved[s].since <= due_since, self._unsaved)):
            self.save(shape)

    def save_all(self) -> None:
        for shape in list(self._unsaved):
            self.save(shape)
