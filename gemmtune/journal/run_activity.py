"""Which job each GPU of the latest run has in hand, and how long its recent jobs took."""

from collections import deque
from dataclasses import dataclass, field

from gemmtune.gemm import Device
from gemmtune.journal.records import Failed, Finished, Subject, Taken, Tuned

_RECENT_JOBS = 20  # a layer's first shapes take far longer than the rest


def _recent_durations() -> deque[float]:
    return deque(maxlen=_RECENT_JOBS)


@dataclass
class RunActivity:
    """The jobs of one run. A job is taken to last until its GPU is given another."""

    latest: dict[Device, Taken] = field(default_factory=dict)
    in_hand: dict[Subject, Taken] = field(default_factory=dict)
    shape_jobs_s: deque[float] = field(default_factory=_recent_durations)
    sizes_jobs_s: deque[float] = field(default_factory=_recent_durations)

    def apply(self, record: object) -> None:
        match record:
            case Taken(device=Device() as device):
                last = self.latest.get(device)
                if last and last.subject != record.subject:
                    durations_s = self.sizes_jobs_s if last.sizes else self.shape_jobs_s
                    durations_s.append(record.time_s - last.time_s)
                self.latest[device] = self.in_hand[record.subject] = record
            case Tuned():
                self.in_hand.pop(record.shape, None)
            case Failed() | Finished():
                self.in_hand.pop(record.subject, None)
