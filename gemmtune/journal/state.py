"""What the records of a journal add up to."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

from gemmtune.gemm import Device, Identity, Shape, kernel_id
from gemmtune.journal.crashes import Crashes
from gemmtune.journal.lines import Header
from gemmtune.outcomes import (
    Failed,
    Launching,
    Quarantined,
    Record,
    Rejected,
    Released,
    Retired,
    Screened,
    Started,
    Taken,
    Tuned,
)


@dataclass
class State:
    identity: Identity | None = None
    started: Started | None = None  # the latest run
    results: dict[Shape, Tuned] = field(default_factory=dict)  # the latest of each, oldest first
    winners: dict[Shape, set[int]] = field(default_factory=lambda: defaultdict(set))  # ever
    screened: dict[Shape, dict[Device, dict[int, float]]] = field(default_factory=dict)
    rejected: dict[Shape, dict[int, Rejected]] = field(default_factory=dict)
    quarantine: dict[str, Quarantined] = field(default_factory=dict)
    failures: dict[Shape, str] = field(default_factory=dict)  # of the latest run
    retired: list[Retired] = field(default_factory=list)  # in the latest run
    damaged_lines: list[int] = field(default_factory=list)
    crashes: Crashes = field(default_factory=Crashes)
    revision: int = 0  # counts the records that can change a row

    def apply(self, record: Record | Header) -> None:
        self.revision += not isinstance(record, Screened | Taken | Launching)
        self.crashes.apply(record)
        match record:
            case Header():
                self.identity = record.identity
            case Started():
                self.started, self.failures, self.retired = record, {}, []
            case Screened():
                by_device = self.screened.setdefault(record.shape, {})
                by_device.setdefault(record.device, {}).update(record.times_us)
            case Tuned():
                for earlier in (self.results, self.screened, self.failures):
                    earlier.pop(record.shape, None)
                self.results[record.shape] = record
                self.winners[record.shape].add(record.solution.index)
            case Failed():
                self.failures[record.shape] = record.reason
            case Rejected():
                self.rejected.setdefault(record.shape, {})[record.solution.index] = record
            case Quarantined():
                self.quarantine[record.id] = record
            case Released():
                self.quarantine.pop(record.id, None)
            case Retired():
                self.retired.append(record)
                self.rejected = {
                    shape: {i: each for i, each in by_index.items() if each.device != record.device}
                    for shape, by_index in self.rejected.items()
                }

    @property
    def holds_findings(self) -> bool:
        return bool(self.results or self.screened or self.rejected or self.quarantine)

    def row(self, shape: Shape) -> Tuned | None:
        """The shape's result, unless its winner has been found unsafe since."""
        result = self.results.get(shape)
        if result is None or kernel_id(result.solution.kernel) in self.quarantine:
            return None
        return None if result.solution.index in self.rejected.get(shape, ()) else result

    def rows(self) -> list[Tuned]:
        return [row for shape in self.results if (row := self.row(shape))]

    def is_settled(self, shape: Shape, banned: Container[str]) -> bool:
        """It has a row, and no kernel that it passed over has been let back in."""
        row = self.row(shape)
        return row is not None and all(kernel in banned for kernel in row.avoided)
