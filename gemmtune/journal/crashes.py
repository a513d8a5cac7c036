"""Tells from the journal that the whole machine went down, and what it was running."""

from dataclasses import dataclass, field

from gemmtune.gemm import Shape
from gemmtune.outcomes import Failed, Launching, Quarantined, Started, Stopped, Taken, Tuned


@dataclass
class Crashes:
    suspect_shapes: set[Shape] = field(default_factory=set)  # in hand at a crash, and unfinished
    culprit: Launching | None = None  # announced just before a crash, and not yet quarantined
    _boot_id: str = ""
    _in_hand: set[Shape] = field(default_factory=set)
    _launching: Launching | None = None

    def apply(self, record: object) -> None:
        match record:
            case Started():
                if self._boot_id and record.boot_id and record.boot_id != self._boot_id:
                    self.suspect_shapes |= self._in_hand
                    self.culprit = self._launching or self.culprit
                self._boot_id, self._in_hand, self._launching = record.boot_id, set(), None
            case Stopped():
                self._in_hand, self._launching = set(), None
            case Taken():
                self._in_hand.add(record.shape)
                self._launching = None
            case Launching():
                self._launching = record
            case Tuned() | Failed():
                self._in_hand.discard(record.shape)
                self.suspect_shapes.discard(record.shape)
                self._launching = None
            case Quarantined() if self.culprit and self.culprit.solution == record.solution:
                self.culprit = None
