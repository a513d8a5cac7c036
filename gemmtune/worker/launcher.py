"""Runs solutions of one shape, always saying beforehand which one is in flight."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from time import monotonic, sleep
from typing import TypeVar

import torch

from gemmtune.backends.operands import make_operands
from gemmtune.backends.protocol import Backend, RefusedLaunchError
from gemmtune.gemm import Device, LaunchSetup, Placement, Shape, Solution, kernel_id
from gemmtune.ipc.in_flight import (
    LOAD_DEADLINE_S,
    InFlight,
    launch_deadline_s,
    reference_deadline_s,
)
from gemmtune.ipc.link import Link
from gemmtune.ipc.messages import ExitReport, Settings, WorkerExitError
from gemmtune.journal.records import Cause, LaunchFinished, Launching, Phase, Rejected
from gemmtune.worker.reference import Reference

_TRIES = 3  # a glance can be cold, and then late
_REPEATS_S = 1.0  # they last a fifth of it, and a deadline for each would hide a hang for long
_FULL_POWER_WITHIN = 1.25  # times the fastest; a slower kernel is assumed to draw less
Result = TypeVar("Result")


@dataclass(frozen=True)
class WorkerContext:
    """What a worker has for its whole life."""

    backend: Backend
    device: Device
    link: Link
    in_flight: InFlight
    settings: Settings


@dataclass
class JobState:
    """What the launchers of one job share."""

    shape: Shape
    torch_on_host: bool = False
    announces_launches: bool = False
    rejected: dict[int, str] = field(default_factory=dict)  # with the reason
    may_load_gpu: bool = False
    rested_at: float = 0.0  # when the GPU will have been idle for as long as it has worked
    exempt: int | None = None  # the subject of a trial runs although it is in quarantine
    skipped: set[str] = field(default_factory=set)  # ids of quarantined kernels that were wanted
    launched: dict[int, None] = field(default_factory=dict)  # the latest last
    setup: LaunchSetup | None = None
    pause_s: float = 0.0  # after each launch, so that a late fault finds it still in flight

    def add_load(self, began: float, load_us: float) -> None:
        """Work puts off `rested_at` by its own length, and by a rest as long."""
        self.rested_at = max(self.rested_at, began) + 2 * load_us / 1e6


class Launcher:
    """Times come back as None for a solution that may not or cannot run."""

    def __init__(self, worker: WorkerContext, job_state: JobState, m: int | None = None) -> None:
        self.worker, self.job_state = worker, job_state
        self.shape = replace(job_state.shape, m=m) if m else job_state.shape
        self._in_flight = worker.in_flight
        self._in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
        self.gemm = worker.backend.open(self.shape)
        self.rejected = job_state.rejected
        self._refused: set[int] = set()  # by the library
        self._deadline_s = cache(partial(launch_deadline_s, self.shape))
        self._resized: dict[int, Launcher] = {}
        self._fastest_us = math.inf  # of the batches since the last rejection

    def close(self) -> None:
        for launcher in self._resized.values():
            launcher.close()
        self.gemm.close()

    def load(self, reference: Reference | None = None) -> None:
        self._enter_reference()
        device = "cpu" if self.job_state.torch_on_host else self.worker.backend.torch_device
        try:
            self._reference = reference or Reference(make_operands(self.shape, device))
        except torch.cuda.OutOfMemoryError:
            self._reference = Reference(make_operands(self.shape, "cpu"))
        self.gemm.load(self._reference.operands)

    def at(self, m: int) -> "Launcher":
        """A launcher for the same layer with another token count."""
        if m != self.shape.m and m not in self._resized:
            self._resized[m] = self.open_at(m)
        return self._resized.get(m, self)

    def open_at(self, m: int) -> "Launcher":
        """The same, for the caller to close."""
        launcher = Launcher(self.worker, self.job_state, m)
        launcher.load(self._reference.first_rows(m) if m <= self.shape.m else None)
        return launcher

    def sizes_by_default(self, sizes: Iterable[int]) -> dict[int | None, list[int]]:
        """Token counts of this layer, under the index of the library's default for them."""
        self._in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
        groups: dict[int | None, list[int]] = {}
        for m in sizes:
            groups.setdefault(self.gemm.default_at(m), []).append(m)
        return groups

    def workspaces_bytes(self, solution_id: int, sizes: Iterable[int]) -> dict[int, int]:
        """By token count of this layer, for those at which the solution is supported."""
        self._in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
        needs = ((m, self.gemm.supported_at(m, [solution_id]).get(solution_id)) for m in sizes)
        return {m: needs_bytes for m, needs_bytes in needs if needs_bytes is not None}

    def solution(self, solution_id: int) -> Solution:
        solution = self.gemm.solution(solution_id)
        assert solution is not None
        return solution

    def may_run(self, solution_id: int) -> bool:
        if (
            solution_id in self.rejected
            or solution_id in self._refused
            or self.is_quarantined(solution_id)
        ):
            return False
        return (
            bool(self.gemm.solution(solution_id))
            and self.gemm.workspace_bytes(solution_id) is not None
        )

    def is_quarantined(self, solution_id: int) -> bool:
        kernels = self.worker.link.quarantine.kernels
        if not kernels or solution_id == self.job_state.exempt:
            return False
        solution = self.gemm.solution(solution_id)
        from_flops = kernels.get(kernel_id(solution.kernel)) if solution else None
        return from_flops is not None and self.job_state.shape.flops >= from_flops

    def note_quarantined(self, wanted: Iterable[int]) -> None:
        """So that the shape is tuned again if one of them is released."""
        self.worker.link.poll()
        for solution_id in filter(self.is_quarantined, wanted):
            self.job_state.skipped.add(kernel_id(self.solution(solution_id).kernel))

    def reject(self, solution_id: int, reason: str) -> None:
        self.rejected[solution_id], self._fastest_us = reason, math.inf
        self.worker.link.send(
            Rejected(self.job_state.shape, self.worker.device, self.solution(solution_id), reason)
        )

    def time_single_launch(self, solution_id: int) -> float | None:
        time_us = self._sample(solution_id, partial(self.gemm.start_single_launch, solution_id), 1)
        return None if time_us is None else max(0.0, time_us)

    def time(self, solution_id: int, launches: int) -> float | None:
        start = partial(self.gemm.start_timing, solution_id, launches)
        if (time_us := self._sample(solution_id, start, launches)) is None or time_us <= 0:
            return None
        self._fastest_us = min(self._fastest_us, time_us)
        return time_us

    def time_busy(self, solution_id: int, launches: int, repeats: int) -> float | None:
        start = partial(self.gemm.start_busy_timing, solution_id, launches, repeats)
        finish = self.gemm.finish_timing
        time_us = self._launch(
            solution_id, Placement.ROTATING, launches, start, finish, repeats + repeats // 2 + 1
        )
        return time_us if time_us is not None and time_us > 0 else None

    def flaw(
        self, solution_id: int, placement: Placement = Placement.PLAIN, launches: int = 1
    ) -> str | None:
        """Launch into an output of NaN and check every element. Raises if it cannot be launched."""
        start = partial(self.gemm.start_check, solution_id, launches)
        output = self._launch(solution_id, placement, launches, start, self.gemm.finish_check)
        if output is None:
            raise RefusedLaunchError(f"the library does not launch it{self._where(placement)}")
        if output.stray_write:
            raise self.exit_blaming(solution_id, ExitReport(output.stray_write, Cause.STRAY_WRITE))
        self._enter_reference()
        flaw = self._reference.mismatch(output.values, output.roundings)
        return flaw and flaw + self._where(placement)

    def pause(self, solution_id: int, pause_s: float) -> None:
        """Waits with the solution still in flight, since its fault may arrive after its end."""
        self._in_flight.enter(self._running_phase(), LOAD_DEADLINE_S, self.solution(solution_id))
        sleep(pause_s)
        self.gemm.settle()

    def exit_blaming(self, solution_id: int, exit_report: ExitReport) -> WorkerExitError:
        """Raising this ends the worker with the solution in flight, like any other fault."""
        self._in_flight.enter(self._running_phase(), LOAD_DEADLINE_S, self.solution(solution_id))
        return WorkerExitError(exit_report)

    def _sample(self, solution_id: int, start: Callable[[], None], launches: int) -> float | None:
        """Not positive if every try was void."""
        began = monotonic()
        for _ in range(_TRIES):
            time_us = self._launch(
                solution_id, Placement.ROTATING, launches, start, self.gemm.finish_timing
            )
            if time_us is None or time_us > 0:
                break
        load_us = min(time_us or 0, self._fastest_us * _FULL_POWER_WITHIN)
        self.job_state.add_load(began, launches * load_us)
        return time_us

    def _where(self, placement: Placement) -> str:
        at_m = f" at M={self.shape.m}" if self.shape != self.job_state.shape else ""
        return at_m + (
            f" in the {placement.value} placement" if placement is not Placement.PLAIN else ""
        )

    def _running_phase(self) -> Phase:
        setup = self.job_state.setup
        is_ordinary = setup is None or (
            setup.m == self.job_state.shape.m
            and setup.placement in (Placement.ROTATING, Placement.PLAIN)
        )
        return Phase.LAUNCH if is_ordinary else Phase.AUDIT

    def _enter_reference(self) -> None:
        self._in_flight.enter(Phase.REFERENCE, reference_deadline_s(self.shape))

    def _launch(
        self,
        solution_id: int,
        placement: Placement,
        launches: int,
        start: Callable[[], None],
        finish: Callable[[], Result],
        repeats: int = 1,
    ) -> Result | None:
        self.note_quarantined([solution_id])
        if not self.may_run(solution_id):
            return None
        solution = self.solution(solution_id)
        self._place_operands(solution, placement)
        timeout_s = self.worker.settings.timeout_s
        deadline_s = timeout_s * launches if timeout_s else self._deadline_s(launches)
        deadline_s += _REPEATS_S * (repeats > 1)
        self._in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S + deadline_s, solution)
        self._in_flight.count_launches(launches * repeats)
        try:
            start()
        except RefusedLaunchError:
            self.gemm.settle()
            self._refused.add(solution_id)
            result = None
        else:
            self._in_flight.enter(self._running_phase(), deadline_s, solution)
            result = finish()
            if self.job_state.pause_s:
                self.pause(solution_id, self.job_state.pause_s)
        self._in_flight.launch_finished(solution)
        if self.job_state.announces_launches:
            self.worker.link.announce(LaunchFinished())
        return result

    def _place_operands(self, solution: Solution, placement: Placement) -> None:
        job_state, m = self.job_state, self.shape.m
        buffers = self.gemm.arrange(placement, solution.index)
        setup = job_state.setup
        if not setup or (setup.m, setup.placement, setup.buffers) != (m, placement, buffers):
            setup = job_state.setup = LaunchSetup(m, placement, buffers)
            self._in_flight.set_setup(setup)
        if job_state.announces_launches:
            self.worker.link.announce(
                Launching(job_state.shape, self.worker.device, solution, setup)
            )
        job_state.launched.pop(solution.index, None)
        job_state.launched[solution.index] = None
