"""Runs solutions of one shape, always saying beforehand which one is in flight."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any, TypeVar

from gemmtune.backends.protocol import Gemm, RefusedLaunchError
from gemmtune.backends.worker_backends import Backends
from gemmtune.gemm import Device, LaunchSetup, Placement, Shape, Solution, SolutionId, kernel_id
from gemmtune.ipc.in_flight import (
    LOAD_DEADLINE_S,
    InFlight,
    launch_deadline_s,
    reference_deadline_s,
)
from gemmtune.ipc.link import Link
from gemmtune.ipc.messages import BadOutput, ExitReport, Settings, WorkerExitError
from gemmtune.journal.codes import Cause, Phase, RecheckStage
from gemmtune.journal.records import LaunchFinished, Launching, Rejected
from gemmtune.verdicts import Flaw, Verdict, VerdictKind, Verdicts, verdict_against

if TYPE_CHECKING:
    from gemmtune.worker.reference import Reference

_TRIES = 3  # a single launch can be cold, and then late
_REPEATS_S = 1.0  # they last a fifth of it, and a deadline for each would hide a hang for long
_FULL_POWER_WITHIN = 1.25  # times the fastest; a slower kernel is assumed to draw less
Result = TypeVar("Result")


@dataclass(frozen=True)
class WorkerContext:
    """What a worker has for its whole life."""

    backends: Backends
    device: Device
    link: Link
    in_flight: InFlight
    settings: Settings


@dataclass(frozen=True)
class LaunchOptions:
    """The precautions that a job's launches take, after what earlier workers have run into."""

    torch_on_host: bool = False  # torch's own work on the GPU has ended a worker
    announces_launches: bool = False  # a kernel of this shape may take the machine down
    may_load_gpu: bool = False  # to time it busy, which takes thousands of launches


@dataclass
class JobState:
    """What the launchers of one job share."""

    shape: Shape
    options: LaunchOptions = field(default_factory=LaunchOptions)
    on_trial: Solution | None = None  # it runs although a verdict forbids it
    pause_s: float = 0.0  # after each launch, so that a late fault finds it still in flight
    own_verdicts: Verdicts = field(default_factory=Verdicts)  # the supervisor's copy comes later
    skipped: set[str] = field(default_factory=set)  # ids of forbidden kernels that were wanted
    launched: dict[SolutionId, None] = field(default_factory=dict)  # the latest last
    setup: LaunchSetup | None = None
    rested_at: float = 0.0  # when the GPU will have been idle for as long as it has worked

    def add_load(self, began: float, load_us: float) -> None:
        """Puts off `rested_at` by the length of some work, and by a rest as long."""
        self.rested_at = max(self.rested_at, began) + 2 * load_us / 1e6


class ForbiddenLaunchError(RefusedLaunchError):
    """A verdict forbids the solution at this shape, so it was not launched."""


class Launcher:
    """Launches solutions at one shape. A time is None for one that may not or cannot run."""

    def __init__(self, worker: WorkerContext, job_state: JobState, m: int | None = None) -> None:
        self.worker, self.job_state = worker, job_state
        self.shape = job_state.shape.with_m(m) if m else job_state.shape
        self._in_flight = worker.in_flight
        self._in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
        self.backend = worker.backends.for_shape(self.shape)
        self.gemm: Gemm[Any] = self.backend.open(self.shape)
        self._refused: set[SolutionId] = set()  # by the library
        self._deadline_s = cache(partial(launch_deadline_s, self.shape))
        self._resized: dict[int, Launcher] = {}
        self._fastest_us = math.inf  # of the batches since the last rejection

    def close(self) -> None:
        for launcher in self._resized.values():
            launcher.close()
        self.gemm.close()

    @property
    def launches(self) -> int:
        """Gives the number of launches that the whole job has begun."""
        return self._in_flight.launches

    def load(self, reference: "Reference | None" = None) -> None:
        """Gives the backend its operands. With no reference, it makes them and their answer."""
        from gemmtune.worker.reference import new_reference  # imports torch

        self._enter_reference()
        device = "cpu" if self.job_state.options.torch_on_host else self.backend.torch_device
        self._reference = reference or new_reference(self.shape, device)
        self.gemm.load(self._reference.operands)

    def at(self, m: int) -> "Launcher":
        """Returns a launcher for the same layer with another M. It is closed with this one."""
        if m != self.shape.m and m not in self._resized:
            self._resized[m] = self.open_at(m)
        return self._resized.get(m, self)

    def open_at(self, m: int) -> "Launcher":
        """Returns a new launcher for the same layer with another M, for the caller to close."""
        launcher = Launcher(self.worker, self.job_state, m)
        launcher.load(self._reference.first_rows(m) if m <= self.shape.m else None)
        return launcher

    def sizes_by_default(self, sizes: Iterable[int]) -> dict[SolutionId | None, list[int]]:
        """Groups token counts of this layer by the library's default for them."""
        self._in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
        groups: dict[SolutionId | None, list[int]] = {}
        for m in sizes:
            groups.setdefault(self.gemm.default_at(m), []).append(m)
        return groups

    def workspaces_bytes(self, solution_id: SolutionId, sizes: Iterable[int]) -> dict[int, int]:
        """Returns the solution's workspace at each of these token counts where it is supported."""
        self._in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
        needs = ((m, self.gemm.supported_at(m, [solution_id]).get(solution_id)) for m in sizes)
        return {m: needs_bytes for m, needs_bytes in needs if needs_bytes is not None}

    def solution(self, solution_id: SolutionId) -> Solution:
        solution = self.gemm.solution(solution_id)
        assert solution is not None
        return solution

    def solutions_of_kernels(self, kernels: Collection[str]) -> list[SolutionId]:
        """Returns the shape's solutions whose kernels have one of these ids."""
        wanted = set(kernels)
        if not wanted:
            return []
        return [i for i in self.gemm.space if kernel_id(self.solution(i).kernel) in wanted]

    def may_run(self, solution_id: SolutionId) -> bool:
        """Says whether the library supports the solution here, and no verdict forbids it."""
        if solution_id in self._refused or self.verdict_against(solution_id):
            return False
        is_known = self.gemm.solution(solution_id) is not None
        return is_known and self.gemm.workspace_bytes(solution_id) is not None

    def verdict_against(self, solution_id: SolutionId) -> Verdict | None:
        """Returns what forbids the solution at the job's shape, or else at this launcher's."""
        verdict = self._verdict_at(self.job_state.shape, solution_id)
        if verdict is None and self.shape is not self.job_state.shape:
            return self._verdict_at(self.shape, solution_id)
        return verdict

    def note_skipped(self, wanted: Iterable[SolutionId]) -> None:
        """Notes which of these have a forbidden kernel, so that its release retunes the shape."""
        self.worker.link.poll()
        for solution_id in wanted:
            verdict = self._verdict_at(self.job_state.shape, solution_id)
            if verdict and verdict.kind is not VerdictKind.REFUSED:
                self.job_state.skipped.add(verdict.kernel)

    def reject(self, solution_id: SolutionId, flaw: Flaw, setup: LaunchSetup | None) -> None:
        """Keeps the solution out of the rest of this job, and tells the supervisor why."""
        job_state, is_wrong = self.job_state, flaw.kind is VerdictKind.WRONG
        rejection = Rejected(
            job_state.shape,
            self.worker.device,
            self.solution(solution_id),
            reason=flaw.text,
            kind=flaw.kind,
            recheck=RecheckStage.AWAITED if is_wrong else RecheckStage.NOT_NEEDED,
            setup=setup,
        )
        verdicts = [*job_state.own_verdicts.from_kernel(rejection.id), rejection.verdict]
        job_state.own_verdicts = job_state.own_verdicts.replacing(rejection.id, verdicts)
        self._fastest_us = math.inf
        self.worker.link.send(rejection)
        self.note_skipped([solution_id])

    def time_single_launch(self, solution_id: SolutionId) -> float | None:
        time_us = self._sample(solution_id, partial(self.gemm.start_single_launch, solution_id), 1)
        return None if time_us is None else max(0.0, time_us)

    def time(self, solution_id: SolutionId, launches: int) -> float | None:
        start = partial(self.gemm.start_timing, solution_id, launches)
        if (time_us := self._sample(solution_id, start, launches)) is None or time_us <= 0:
            return None
        self._fastest_us = min(self._fastest_us, time_us)
        return time_us

    def time_busy(self, solution_id: SolutionId, launches: int, repeats: int) -> float | None:
        """Times a batch after repeating it for long enough to load the GPU."""
        start = partial(self.gemm.start_busy_timing, solution_id, launches, repeats)
        finish = self.gemm.finish_timing
        time_us = self._launch(
            solution_id, Placement.ROTATING, launches, start, finish, repeats + repeats // 2 + 1
        )
        return time_us if time_us is not None and time_us > 0 else None

    def flaw(
        self, solution_id: SolutionId, placement: Placement = Placement.PLAIN, launches: int = 1
    ) -> Flaw | None:
        """Launches into an output of NaN and checks every element.

        It raises if it cannot launch.
        """
        start = partial(self.gemm.start_check, solution_id, launches)
        output = self._launch(solution_id, placement, launches, start, self.gemm.finish_check)
        if output is None and (verdict := self.verdict_against(solution_id)):
            raise ForbiddenLaunchError(verdict.reason)
        if output is None:
            raise RefusedLaunchError(f"the library does not launch it{self._where(placement)}")
        if output.stray_write:
            raise self.exit_blaming(solution_id, ExitReport(output.stray_write, Cause.STRAY_WRITE))
        self._enter_reference()
        flaw = self._reference.mismatch(output.values, output.roundings)
        return Flaw(flaw.kind, flaw.text + self._where(placement)) if flaw else None

    def pause(self, solution_id: SolutionId, pause_s: float) -> None:
        """Waits with the solution still in flight, since its fault may arrive after its end."""
        self._in_flight.enter(self._running_phase(), LOAD_DEADLINE_S, self.solution(solution_id))
        sleep(pause_s)
        self.gemm.settle()

    def exit_blaming(self, solution_id: SolutionId, exit_report: ExitReport) -> WorkerExitError:
        """Returns the error that ends the worker with the solution in flight, like any fault."""
        self._in_flight.enter(self._running_phase(), LOAD_DEADLINE_S, self.solution(solution_id))
        return WorkerExitError(exit_report)

    def exit_with_flaw(
        self, solution_id: SolutionId, flaw: Flaw, launched_before: tuple[SolutionId, ...] = ()
    ) -> WorkerExitError:
        """Returns the error that ends the worker because of the solution's output."""
        report = ExitReport(flaw.text, Cause.WRONG, BadOutput(flaw, launched_before))
        return self.exit_blaming(solution_id, report)

    def _verdict_at(self, shape: Shape, solution_id: SolutionId) -> Verdict | None:
        known, own = self.worker.link.verdicts, self.job_state.own_verdicts
        if not (known or own):
            return None
        solution, on_trial = self.gemm.solution(solution_id), self.job_state.on_trial
        if solution is None or (on_trial and on_trial.index == solution_id):
            return None
        return verdict_against(own, shape, solution) or verdict_against(known, shape, solution)

    def _sample(
        self, solution_id: SolutionId, start: Callable[[], None], launches: int
    ) -> float | None:
        """Takes one timing sample. The result is not positive if every try was void."""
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
        where = ""
        if self.shape != self.job_state.shape:
            where += f" at M={self.shape.m}"
        if placement is not Placement.PLAIN:
            where += f" in the {placement.value} placement"
        return where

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
        solution_id: SolutionId,
        placement: Placement,
        launches: int,
        start: Callable[[], None],
        finish: Callable[[], Result],
        repeats: int = 1,
    ) -> Result | None:
        self.note_skipped([solution_id])
        if not self.may_run(solution_id):
            return None
        solution = self.solution(solution_id)
        self._place_operands(solution, placement)
        timeout_s = self.worker.settings.timeout_s
        deadline_s = timeout_s * launches if timeout_s else self._deadline_s(launches)
        if repeats > 1:
            deadline_s += _REPEATS_S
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
        if self.job_state.options.announces_launches:
            self.worker.link.announce(LaunchFinished())
        return result

    def _place_operands(self, solution: Solution, placement: Placement) -> None:
        job_state, m = self.job_state, self.shape.m
        buffers = self.gemm.arrange(placement, solution.index)
        setup = job_state.setup
        if not setup or (setup.m, setup.placement, setup.buffers) != (m, placement, buffers):
            setup = job_state.setup = LaunchSetup(m, placement, buffers)
            self._in_flight.set_setup(setup)
        if job_state.options.announces_launches:
            self.worker.link.announce(
                Launching(job_state.shape, self.worker.device, solution, setup)
            )
        job_state.launched.pop(solution.index, None)
        job_state.launched[solution.index] = None
