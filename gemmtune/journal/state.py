"""What the records of a journal add up to."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from gemmtune.gemm import Device, Identity, Shape, Solution, kernel_id
from gemmtune.journal import records
from gemmtune.journal.coverage import MAX_COVERED_M, Coverage
from gemmtune.journal.gpu_history import GpuHistory
from gemmtune.journal.lines import FORMAT_VERSION
from gemmtune.journal.machine_crashes import MachineCrashes
from gemmtune.journal.records import (
    Covered,
    Failed,
    Pick,
    Quarantined,
    Record,
    Rejected,
    Retired,
    Stage,
    Started,
    Tuned,
)
from gemmtune.sizes import Sizes

_MAX_SURVEYS = 2048  # some 20 MB; losing one only costs time


@dataclass
class State:
    identity: Identity | None = None
    format_version: int = field(default=FORMAT_VERSION, compare=False)
    started: Started | None = None  # the latest run
    results: dict[Shape, Tuned] = field(default_factory=dict)  # the latest of each, oldest first
    winners: dict[Shape, set[int]] = field(default_factory=lambda: defaultdict(set))  # ever
    coverage: Coverage = field(default_factory=Coverage)
    checked_defaults: list[records.DefaultChecked] = field(default_factory=list)
    outdated: set[Shape] = field(default_factory=set)  # by --retune, and not tuned since
    screened: dict[Shape, dict[Device, dict[int, float]]] = field(default_factory=dict)
    rejected: dict[Shape, dict[int, Rejected]] = field(default_factory=dict)
    quarantine: dict[str, Quarantined] = field(default_factory=dict)
    failures: dict[Shape, Failed] = field(default_factory=dict)  # of the latest run
    retired: list[Retired] = field(default_factory=list)  # in the latest run
    gpus: GpuHistory = field(default_factory=GpuHistory)
    awaiting_retrial: dict[str, None] = field(default_factory=dict)  # kernel ids, oldest first
    released: set[str] = field(default_factory=set)  # kernel ids that have not come back since
    stale: set[Shape] = field(default_factory=set)  # tuned under rejections that are void now
    displaced: dict[Shape, Pick] = field(default_factory=dict)  # the last winner lost to quarantine
    lower_bounds: dict[Shape, records.SavedLowerBounds] = field(default_factory=dict)
    damaged_lines: list[int] = field(default_factory=list)
    crashes: MachineCrashes = field(default_factory=MachineCrashes)
    revision: int = 0  # counts the records that can change a row
    withdrawals: int = 0  # counts those that can withdraw one
    releases: int = 0  # counts those that can let a solution back in

    def apply(self, record: Record) -> None:
        self.revision += not isinstance(record, records.Bookkeeping | Covered)
        self.withdrawals += isinstance(record, Quarantined | Rejected)
        self.releases += isinstance(record, records.Released | records.RejectionsReleased | Retired)
        self.crashes.apply(record)
        match record:
            case records.Header():
                self.identity, self.format_version = record.identity, record.format_version
            case Started():
                self.started, self.failures, self.retired = record, {}, []
            case records.Screened():
                by_device = self.screened.setdefault(record.shape, {})
                by_device.setdefault(record.device, {}).update(record.times_us)
            case records.SavedLowerBounds():
                self.lower_bounds[record.shape] = record
                if len(self.lower_bounds) > _MAX_SURVEYS:
                    del self.lower_bounds[next(iter(self.lower_bounds))]
            case records.Launched():
                self.gpus.launches[record.device] += record.count
            case Tuned():
                self._add_result(record)
            case Covered():
                self.coverage.add(record, self.quarantine)
            case records.DefaultChecked():
                self.checked_defaults.append(record)
            case records.Outdated():
                self._outdate(record)
            case Failed():
                self.outdated.discard(record.shape)
                self.failures[record.shape] = record
            case Rejected():
                self.rejected.setdefault(record.shape, {})[record.solution.index] = record
            case records.RejectionsReleased(kernel):
                self._void(lambda rejection: kernel in (None, rejection.id))
            case Quarantined():
                self._add_entry(record)
            case records.Released():
                self._release(record.id)
            case Retired():
                self._retire(record)

    @property
    def calls(self) -> dict[Shape, int]:
        """As the latest run's input counted them."""
        started = self.started
        return dict(zip(started.shapes, started.calls, strict=False)) if started else {}

    @property
    def torch(self) -> records.TorchBuild | None:
        return next((row.torch for row in reversed(self.results.values()) if row.torch), None)

    @property
    def has_results(self) -> bool:
        return any(
            (self.results, self.coverage.by_layer, self.screened, self.rejected, self.quarantine)
        )

    def row(self, shape: Shape) -> Tuned | None:
        """The shape's result, unless its winner has been found unsafe since."""
        result = self.results.get(shape)
        return result if result and self.allows(shape, result.solution) else None

    def rows(self) -> list[Tuned]:
        return [row for row in self.results.values() if self.allows(row.shape, row.solution)]

    def ranges(
        self, layer: Shape, but: Sizes, only_current: bool = False
    ) -> list[tuple[Covered, Sizes]]:
        """Those whose solutions may be used, each with the sizes that it serves."""
        return self.coverage.serving(
            layer, lambda each: self.allows(each.shape, each.solution), but, only_current
        )

    def ranges_by_layer(self) -> dict[Shape, list[tuple[Covered, Sizes]]]:
        """Without the sizes that have a row of their own."""
        own: dict[Shape, list[int]] = {layer: [] for layer in self.coverage.by_layer}
        for row in self.rows() if own else ():
            if row.shape.m <= MAX_COVERED_M and row.shape.batch == 1:
                own.get(replace(row.shape, m=1), []).append(row.shape.m)
        return {layer: self.ranges(layer, Sizes.of(sizes)) for layer, sizes in own.items()}

    def rejections(self) -> list[Rejected]:
        return [each for by_index in self.rejected.values() for each in by_index.values()]

    def withdrawn(self) -> set[Shape]:
        """The shapes that have a result of which some pick may not be used."""
        kernels = {entry.solution.kernel for entry in self.quarantine.values()}
        return {
            row.shape
            for row in self.results.values()
            if row.shape in self.rejected or any(p.solution.kernel in kernels for p in row.picks)
            if not self._allows_all(row)
        }

    def entry_against(self, shape: Shape, solution: Solution) -> Quarantined | None:
        entry = self.quarantine.get(kernel_id(solution.kernel)) if self.quarantine else None
        return entry if entry and shape.flops >= entry.from_flops else None

    def allows(self, shape: Shape, solution: Solution) -> bool:
        if self.rejected and solution.index in self.rejected.get(shape, ()):
            return False
        return self.entry_against(shape, solution) is None

    def is_intact(self, shape: Shape) -> bool:
        """It has a result whose picks can all be used, and whose rejections still hold."""
        result = self.results.get(shape)
        return result is not None and self._allows_all(result) and shape not in self.stale

    def is_settled(self, shape: Shape) -> bool:
        """Its result is intact, and no kernel that it had to skip has been released."""
        return self.is_intact(shape) and all(
            kernel in self.quarantine for kernel in self.results[shape].search.quarantined
        )

    def _allows_all(self, result: Tuned) -> bool:
        return all(self.allows(result.shape, pick.solution) for pick in result.picks)

    def _add_result(self, result: Tuned) -> None:
        shape = result.shape
        if (earlier := self.results.pop(shape, None)) and self.entry_against(
            shape, earlier.solution
        ):
            self.displaced[shape] = earlier.winner
        self.screened.pop(shape, None)
        self.failures.pop(shape, None)
        self.stale.discard(shape)
        self.outdated.discard(shape)
        self.results[shape] = result
        self.winners[shape].add(result.solution.index)

    def _outdate(self, record: records.Outdated) -> None:
        self.outdated = set(record.shapes)
        self.stale |= self.outdated
        for shape in record.shapes:
            self.lower_bounds.pop(shape, None)
        for layer in record.layers:
            self.coverage.outdate(layer)

    def _add_entry(self, entry: Quarantined) -> None:
        earlier = self.quarantine.get(entry.id)
        if entry.stage is Stage.UNEXPLAINED and not (earlier and earlier.stage is entry.stage):
            self.gpus.add_unexplained(entry)
        self.quarantine[entry.id] = entry
        self.released.discard(entry.id)
        if entry.stage is Stage.AWAITING_RETRIAL and not entry.remembered:
            self.awaiting_retrial[entry.id] = None
        else:
            self.awaiting_retrial.pop(entry.id, None)

    def _release(self, kernel: str) -> None:
        self.quarantine.pop(kernel, None)
        self.awaiting_retrial.pop(kernel, None)
        self.released.add(kernel)
        self.failures = {s: each for s, each in self.failures.items() if kernel not in each.skipped}

    def _retire(self, retired: Retired) -> None:
        self.retired.append(retired)
        if not retired.cause.doubts_results:
            return
        self.gpus.note_retired(retired)
        self._void(lambda rejection: rejection.device == retired.device)
        for entry in list(self.quarantine.values()):
            if entry.device == retired.device and not (entry.is_convicted or entry.remembered):
                self.quarantine[entry.id] = replace(entry, gpu_retired=retired.cause)

    def _void(self, is_void: Callable[[Rejected], bool]) -> None:
        for shape, by_index in list(self.rejected.items()):
            kept = {index: each for index, each in by_index.items() if not is_void(each)}
            if len(kept) < len(by_index):
                self.stale.add(shape)
                self.failures.pop(shape, None)
                self.rejected[shape] = kept
            if not kept:
                del self.rejected[shape]
