"""The trials that are waiting or under way, and the controls that precede them."""

from collections.abc import Container

from gemmtune.gemm import Device, Shape, Solution, kernel_id
from gemmtune.ipc.messages import Control, Job, Trial


class TrialQueue:
    def __init__(self) -> None:
        # No device is for an incident's suspect, which runs anywhere but alone.
        self._queued: list[tuple[Trial, Device | None]] = []

    def __bool__(self) -> bool:
        return bool(self._queued)

    @property
    def kernels(self) -> set[str]:
        """Those that others should keep off meanwhile. A wrong output endangers nobody."""
        return {kernel_id(trial.solution.kernel) for trial, _ in self._queued if trial.flaw is None}

    def add(self, trial: Trial, device: Device | None) -> None:
        self._queued.append((trial, device))

    def next_for(self, device: Device | None) -> Trial | None:
        return next((trial for trial, where in self._queued if where == device), None)

    def is_alone(self, job: Job | None) -> bool:
        return job is not None and job is self.next_for(None)

    def close(self, job: Job | None) -> None:
        self._queued = [each for each in self._queued if each[0] is not job]

    def drop_device(self, device: Device) -> None:
        self._queued = [each for each in self._queued if each[1] != device]


class Controls:
    """GEMMs known to have passed. One that then fails casts doubt on the GPU, not on itself."""

    def __init__(self) -> None:
        self._by_kernel: dict[str, Control] = {}

    def add(self, shape: Shape, solution: Solution) -> None:
        kernel = kernel_id(solution.kernel)
        if kernel not in self._by_kernel or shape.flops < self._by_kernel[kernel].shape.flops:
            self._by_kernel[kernel] = Control(shape, solution)

    def choose(self, attempt: int, doubtful: Container[str]) -> Control | None:
        """The cheapest first, and another kernel for each attempt where there is one."""
        sound = [control for kernel, control in self._by_kernel.items() if kernel not in doubtful]
        sound.sort(key=lambda control: control.shape.flops)
        return sound[attempt % len(sound)] if sound else None
