"""The trials that are waiting or under way."""

from dataclasses import dataclass

from gemmtune.gemm import Device, kernel_id
from gemmtune.worker.messages import Job, Trial


@dataclass(eq=False)
class _Case:
    trial: Trial
    device: Device | None  # None for an incident's suspect, which runs anywhere but alone


class Docket:
    def __init__(self) -> None:
        self._cases: list[_Case] = []

    def __bool__(self) -> bool:
        return bool(self._cases)

    @property
    def held(self) -> set[str]:
        """Kernels that others should keep off meanwhile. A wrong output endangers nobody."""
        trials = (case.trial for case in self._cases)
        return {kernel_id(trial.solution.kernel) for trial in trials if trial.flaw is None}

    def add(self, trial: Trial, device: Device | None) -> None:
        self._cases.append(_Case(trial, device))

    def next_for(self, device: Device | None) -> Trial | None:
        return next((case.trial for case in self._cases if case.device == device), None)

    def is_alone(self, job: Job | None) -> bool:
        return job is not None and job is self.next_for(None)

    def close(self, job: Job | None) -> None:
        self._cases = [case for case in self._cases if case.trial is not job]

    def drop_device(self, device: Device) -> None:
        self._cases = [case for case in self._cases if case.device != device]
