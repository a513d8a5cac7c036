"""Each GPU's launches, and the faults on it that no kernel explains, over all runs of an output."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gemmtune.gemm import Device
from gemmtune.journal.codes import Retirement
from gemmtune.journal.records import Quarantined, Retired

_SCATTERED_KERNELS = 5


class UnexplainedFault(NamedTuple):
    """A fault that no kernel was convicted of."""

    device: Device
    kernel: str  # the id of the one in flight, which then passed its retrial
    gpu_retired: bool = False


@dataclass
class GpuHistory:
    """The launches and unexplained faults of every GPU that has worked for an output."""

    launches: Counter[Device] = field(default_factory=Counter)
    faults: list[UnexplainedFault] = field(default_factory=list)

    def add_unexplained(self, entry: Quarantined) -> None:
        self.faults.append(UnexplainedFault(entry.device, entry.id, entry.gpu_retired is not None))
        for tally in entry.retrial:
            self.launches[tally.device] += tally.launches
            self.faults += [UnexplainedFault(tally.device, entry.id)] * tally.faults

    def note_retired(self, retired: Retired) -> None:
        """Gives a retired GPU a fresh start in the next run, since it may have been mended."""
        del self.launches[retired.device]
        self.faults = [
            each._replace(gpu_retired=True) if each.device == retired.device else each
            for each in self.faults
            if each.device != retired.device or retired.cause is Retirement.FAULTS
        ]

    def on_working_gpus(self) -> list[UnexplainedFault]:
        return [each for each in self.faults if not each.gpu_retired]


def are_scattered(faults: Sequence[UnexplainedFault], gpu_count: int) -> bool:
    """Says whether faults came in many kernels, and on several GPUs where there are several."""
    kernels, devices = {each.kernel for each in faults}, {each.device for each in faults}
    return len(kernels) >= _SCATTERED_KERNELS and len(devices) >= min(2, gpu_count)
