"""A device's place in the run. It outlives the processes that fill it."""

from dataclasses import dataclass, field

from gemmtune.gemm import Device, Shape
from gemmtune.ipc.messages import Job
from gemmtune.journal.records import Quarantined


@dataclass(eq=False)
class Slot:
    device: Device
    is_ready: bool = False  # it has a worker that has opened the device
    is_retired: bool = False
    job: Job | None = None
    quarantined_during_job: frozenset[str] = frozenset()  # kernel ids, even if only for a moment
    shape: Shape | None = None  # stays after a fault, so that its times remain comparable
    charged: Shape | None = None  # for the last worker, which was killed from outside
    needs_control: bool = False
    failed_starts: int = 0
    failed_controls: int = 0
    has_passed: bool = False  # some GEMM was right here
    deferred: list[Quarantined] = field(default_factory=list)  # they hold if the GPU proves sound
