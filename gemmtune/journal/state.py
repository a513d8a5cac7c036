"""What the records of a journal add up to."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field

from gemmtune.gemm import Device, Identity, Shape, Solution, kernel_id
from gemmtune.journal import records
from gemmtune.journal.lines import FORMAT_VERSION
from gemmtune.journal.machine_crashes import MachineCrashes
from gemmtune.journal.records import Failed, Quarantined, Record, Rejected, Retired, Started, Tuned


@dataclass
class State:
    identity: Identity | None = None
    format_version: int = field(default=FORMAT_VERSION, compare=False)
    started: Started | None = None  # the latest run
    results: dict[Shape, Tuned] = field(default_factory=dict)  # the latest of each, oldest first
    winners: dict[Shape, set[int]] = field(default_factory=lambda: defaultdict(set))  # ever
    screened: dict[Shape, dict[Device, dict[int, float]]] = field(default_factory=dict)
    rejected: dict[Shape, dict[int, Rejected]] = field(default_factory=dict)
    quarantine: dict[str, Quarantined] = field(default_factory=dict)
    failures: dict[Shape, Failed] = field(default_factory=dict)  # of the latest run
    retired: list[Retired] = field(default_factory=list)  # in the latest run
    damaged_lines: list[int] = field(default_factory=list)
    crashes: MachineCrashes = field(default_factory=MachineCrashes)
    revision: int = 0  # counts the records that can change a row
    withdrawals: int = 0  # counts those that can withdraw one

    def apply(self, record: Record) -> None:
        self.revision += not isinstance(
            record, records.Screened | records.Taken | records.Launching
        )
        self.withdrawals += isinstance(record, Quarantined | Rejected)
        self.crashes.apply(record)
        match record:
            case records.Header():
                self.identity, self.format_version = record.identity, record.format_version
            case Started():
                self.started, self.failures, self.retired = record, {}, []
            case records.Screened():
                by_device = self.screened.setdefault(record.shape, {})
                by_device.setdefault(record.device, {}).update(record.times_us)
            case Tuned():
                for earlier in (self.results, self.screened, self.failures):
                    earlier.pop(record.shape, None)
                self.results[record.shape] = record
                self.winners[record.shape].add(record.solution.index)
            case Failed():
                self.failures[record.shape] = record
            case Rejected():
                self.rejected.setdefault(record.shape, {})[record.solution.index] = record
            case Quarantined():
                self.quarantine[record.id] = record
            case records.Released():
                self.quarantine.pop(record.id, None)
            case Retired():
                self.retired.append(record)
                self.rejected = {
                    shape: {i: each for i, each in by_index.items() if each.device != record.device}
                    for shape, by_index in self.rejected.items()
                }

    @property
    def calls(self) -> dict[Shape, int]:
        """As the latest run's input counted them."""
        return (
            dict(zip(self.started.shapes, self.started.calls, strict=False)) if self.started else {}
        )

    @property
    def torch(self) -> records.TorchBuild | None:
        return next((row.torch for row in reversed(self.results.values()) if row.torch), None)

    @property
    def has_results(self) -> bool:
        return bool(self.results or self.screened or self.rejected or self.quarantine)

    def row(self, shape: Shape) -> Tuned | None:
        """The shape's result, unless its winner has been found unsafe since."""
        result = self.results.get(shape)
        return result if result and self.allows(shape, result.solution) else None

    def rows(self) -> list[Tuned]:
        return [row for row in self.results.values() if self.allows(row.shape, row.solution)]

    def withdrawn(self) -> set[Shape]:
        """The shapes that have a result but no row."""
        kernels = {entry.solution.kernel for entry in self.quarantine.values()}
        shapes = {row.shape for row in self.results.values() if row.solution.kernel in kernels}
        return shapes.union(s for s in self.rejected if s in self.results and not self.row(s))

    def allows(self, shape: Shape, solution: Solution) -> bool:
        if self.quarantine and kernel_id(solution.kernel) in self.quarantine:
            return False
        return not self.rejected or solution.index not in self.rejected.get(shape, ())

    def is_settled(self, shape: Shape, quarantined: Container[str]) -> bool:
        """It has a row, and no kernel that it passed over has been let back in."""
        row = self.row(shape)
        return row is not None and all(kernel in quarantined for kernel in row.search.quarantined)
