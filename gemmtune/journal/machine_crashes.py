"""Tells from the journal that the whole machine went down, and what it was running."""

from dataclasses import dataclass, field

from gemmtune.journal.codes import Stage
from gemmtune.journal.records import (
    Failed,
    Finished,
    LaunchFinished,
    Launching,
    Quarantined,
    Started,
    Stopped,
    Subject,
    Taken,
    Tuned,
)


@dataclass
class MachineCrashes:
    """What was in hand when a run was followed by another boot of the machine."""

    suspect_subjects: set[Subject] = field(default_factory=set)  # unfinished at a crash
    culprit: Launching | None = None  # announced just before a crash, and not yet quarantined
    fatal_retrials: set[str] = field(default_factory=set)  # ids of kernels on retrial at a crash
    _boot_id: str = ""
    _awaiting_retrial: set[str] = field(default_factory=set)
    _is_running: bool = False
    _in_hand: set[Subject] = field(default_factory=set)
    _launching: Launching | None = None

    @property
    def is_launch_announced(self) -> bool:
        return self._launching is not None

    def apply(self, record: object) -> None:
        match record:
            case Started():
                if self._boot_id and record.boot_id and record.boot_id != self._boot_id:
                    self.suspect_subjects |= self._in_hand
                    self.culprit = self._launching or self.culprit
                    if self._is_running:
                        self.fatal_retrials |= self._awaiting_retrial
                self._is_running = True
                self._boot_id, self._in_hand, self._launching = record.boot_id, set(), None
            case Stopped():
                self._in_hand, self._launching, self._is_running = set(), None, False
            case Taken():
                self._in_hand.add(record.subject)
                self._launching = None
            case Launching():
                self._launching = record
            case LaunchFinished():
                self._launching = None
            case Tuned():
                self._note_end(record.shape)
            case Failed() | Finished():
                self._note_end(record.subject)
            case Quarantined():
                self._note_quarantine(record)

    def _note_end(self, subject: Subject) -> None:
        self._in_hand.discard(subject)
        self.suspect_subjects.discard(subject)
        self._launching = None

    def _note_quarantine(self, entry: Quarantined) -> None:
        if entry.stage is Stage.AWAITING_RETRIAL:
            self._awaiting_retrial.add(entry.id)
        else:
            self._awaiting_retrial.discard(entry.id)
        if self.culprit and self.culprit.solution.kernel == entry.solution.kernel:
            self.culprit = None
        if self._launching and self._launching.solution.kernel == entry.solution.kernel:
            self._launching = None
