"""Runs solutions of one shape, always saying beforehand which one is in flight."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any, TypeVar, cast

from gemmtune.backends.protocol import (
    CompiledGemm,
    Gemm,
    Output,
    RefusedLaunchError,
    UnsupportedShapeError,
)
from gemmtune.backends.worker_backends import Backends
from gemmtune.gemm import (
    Buffer,
    Device,
    LaunchSetup,
    OperandValues,
    Placement,
    Shape,
    Solution,
    SolutionId,
    kernel_id,
)
from gemmtune.ipc.in_flight import (
    LOAD_DEADLINE_S,
    InFlight,
    launch_deadline_s,
    reference_deadline_s,
)
from gemmtune.ipc.link import Link
from gemmtune.ipc.messages import BadOutput, ExitReport, Settings, WorkerExitError
from gemmtune.journal.codes import Cause, Phase, RecheckStage
from gemmtune.journal.records import LaunchFinished, Launching, Rejected, launched_shape
from gemmtune.layers import Layer, token_count
from gemmtune.verdicts import Flaw, Verdict, VerdictKind, Verdicts, verdict_against

if TYPE_CHECKING:
    from gemmtune.worker.reference import Reference

_TRIES = 3  # a single launch can be cold, and then late
_REPEATS_S = 1.0  # they last a fifth of it, and a deadline for each would hide a hang for long
_FULL_POWER_WITHIN = 1.25  # times the fastest; a slower kernel is assumed to draw less
Result = TypeVar("Result")


@dataclass
class Rest:
    """The pause that the GPU needs after a proof's load, which only timing has to wait for."""

    until: float = 0.0

    def wait(self) -> None:
        if (owed_s := self.until - monotonic()) > 0:
            sleep(owed_s)


@dataclass(frozen=True)
class WorkerContext:
    """What a worker has for its whole life."""

    backends: Backends
    device: Device
    link: Link
    in_flight: InFlight
    settings: Settings
    rest: Rest = field(default_factory=Rest)
    # The solutions that have been right with unusual values at some size of a layer.
    right_with_values: set[tuple[Layer, OperandValues, SolutionId]] = field(default_factory=set)
    described_layers: set[Layer] = field(default_factory=set)  # of Triton, to the supervisor


@dataclass(frozen=True)
class LaunchOptions:
    """The precautions that a job's launches take, after what earlier workers have run into."""

    torch_on_host: bool = False  # torch's own work on the GPU has ended a worker
    announces_launches: bool = False  # a kernel of this shape may take the machine down
    may_load_gpu: bool = False  # to time it busy, which takes thousands of launches
    vllm_fingerprint: str | None = None  # of the Triton kernels that the output is for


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

    def __init__(
        self,
        worker: WorkerContext,
        job_state: JobState,
        shape: Shape | None = None,
        values: OperandValues = OperandValues.RANDOM,
    ) -> None:
        self.worker, self.job_state = worker, job_state
        self.shape, self.values = shape or job_state.shape, values
        self.layer, self.tokens = Layer.of(self.shape), token_count(self.shape)
        self._root: Launcher | None = None
        self._is_jobs_layer = self.layer == Layer.of(job_state.shape)
        self._in_flight = worker.in_flight
        self._in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
        self.backend = worker.backends.for_shape(self.shape)
        self.gemm: Gemm[Any] = self.backend.open(self.shape)
        self._reference: Reference | None = None
        self._refused: set[SolutionId] = set()  # by the library
        self._deadline_s = cache(partial(launch_deadline_s, self.shape))
        self._defaults: dict[int, SolutionId | None] = {}  # by token count
        self._others: dict[tuple[Shape, OperandValues], Launcher] = {}
        self._fastest_us = math.inf  # of the batches since the last rejection
        self.compiled = cast(CompiledGemm, self.gemm) if self.shape.runs_in_triton else None
        if self.compiled and (wanted := job_state.options.vllm_fingerprint):
            self._describe_layer(self.compiled, wanted)

    def _describe_layer(self, gemm: CompiledGemm, wanted_fingerprint: str) -> None:
        """Tells the supervisor how vLLM treats the layer, if this is the vLLM that it expects."""
        if self.backend.library_fingerprint != wanted_fingerprint:
            installed = self.backend.library_version
            raise UnsupportedShapeError(
                f"the output is for other kernels than those of {installed}"
            )
        if self.layer not in self.worker.described_layers:
            self.worker.link.send(gemm.description)
            self.worker.described_layers.add(self.layer)

    def close(self) -> None:
        for launcher in self._others.values():
            launcher.close()
        self._others = {}  # each refers to this one, and holds memory of the device
        self.gemm.close()

    @property
    def root(self) -> "Launcher":
        """Gives the job's own launcher, from which the others were opened."""
        return self._root or self

    @property
    def launches(self) -> int:
        """Gives the number of launches that the whole job has begun."""
        return self._in_flight.launches

    @property
    def reference(self) -> "Reference":
        """Gives the operands and their answer, which are made and loaded now if need be."""
        if self._reference is None:
            self.load()
        assert self._reference is not None
        return self._reference

    def load(self, reference: "Reference | None" = None) -> None:
        """Gives the backend its operands. With no reference, it makes them and their answer."""
        from gemmtune.worker.reference import new_reference  # imports torch

        self.enter_reference()
        device = "cpu" if self.job_state.options.torch_on_host else self.backend.torch_device
        self._reference = reference or new_reference(self.shape, device, self.values)
        self.gemm.load(self._reference.operands)

    def at(self, tokens: int) -> "Launcher":
        """Returns a launcher for another token count of the layer. It is closed with this one."""
        return self.for_call(self.layer.at(tokens), self.values)

    def for_setup(self, setup: LaunchSetup) -> "Launcher":
        """Returns a launcher that repeats a recorded launch. It is closed with this one."""
        return self.for_call(launched_shape(self.job_state.shape, setup), setup.values)

    def for_call(self, shape: Shape, values: OperandValues) -> "Launcher":
        """Returns a launcher for any call and values. It is closed with this one."""
        if (shape, values) == (self.shape, self.values):
            return self
        if (shape, values) not in self._others:
            self._others[shape, values] = self.open_call(shape, values)
        return self._others[shape, values]

    def open_at(self, tokens: int) -> "Launcher":
        """Returns a new launcher for another token count of the layer, for the caller to close."""
        return self.open_call(self.layer.at(tokens), self.values)

    def open_call(self, shape: Shape, values: OperandValues) -> "Launcher":
        """Returns a new launcher for any call and values, for the caller to close."""
        launcher = Launcher(self.worker, self.job_state, shape, values)
        launcher._root = self.root
        is_alike = (launcher.layer, values) == (self.layer, self.values)
        if not (is_alike and self.layer.can_be_covered and launcher.tokens <= self.tokens):
            launcher.load()
        elif self.layer.is_weight_gradient:
            # Its answer is no part of ours, and is only worked out if an output is checked.
            launcher.gemm.load(self.reference.operands.first_tokens(launcher.tokens))
        else:
            launcher.load(self.reference.first_rows(launcher.tokens))
        return launcher

    def sizes_by_default(self, sizes: Iterable[int]) -> dict[SolutionId | None, list[int]]:
        """Groups token counts of this layer by the library's default for them."""
        self._in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
        groups: dict[SolutionId | None, list[int]] = {}
        for tokens in sizes:
            if tokens not in self._defaults:
                self._defaults[tokens] = self.gemm.default_at(tokens)
            groups.setdefault(self._defaults[tokens], []).append(tokens)
        return groups

    def ask_for_default_ahead(self, tokens: int) -> None:
        """Asks the library while a solution is in flight, so that `sizes_by_default` need not."""
        with self._in_flight.asking_for_default():
            self._defaults[tokens] = self.gemm.default_at(tokens)

    def has_default_among(self, sizes: Iterable[int]) -> bool:
        return any(default is not None for default in self.sizes_by_default(sizes))

    def workspaces_bytes(self, solution_id: SolutionId, sizes: Iterable[int]) -> dict[int, int]:
        """Returns the solution's workspace at each of these token counts where it is supported."""
        sizes = list(sizes)
        self.start_compiling([solution_id], sizes)
        self._in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
        found = {}
        for tokens in sizes:
            if supported := self.gemm.supported_at(tokens, [solution_id]):
                found[tokens] = supported[solution_id]
        return found

    def start_compiling(self, solution_ids: Iterable[SolutionId], sizes: Iterable[int]) -> None:
        """Has those solutions compiled that no verdict forbids, if they are Triton's."""
        if self.compiled:
            self._in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
            allowed = [each for each in solution_ids if not self.verdict_against(each)]
            self.compiled.start_compiling(allowed, sizes)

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
        return self.is_supported(solution_id)

    def is_supported(self, solution_id: SolutionId) -> bool:
        """Says whether this build of the library has the solution, and supports it here."""
        if self.compiled:
            self._in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)  # each may wait for the compiler
        is_known = self.gemm.solution(solution_id) is not None
        return is_known and self.gemm.workspace_bytes(solution_id) is not None

    def has_solution(self, solution: Solution) -> bool:
        """Says whether the solution's id means its kernel in this build of the library."""
        found = self.gemm.solution(solution.index)
        return found is not None and found.kernel == solution.kernel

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

    def reject(
        self,
        solution_id: SolutionId,
        flaw: Flaw,
        setup: LaunchSetup | None,
        shape: Shape | None = None,
    ) -> None:
        """Keeps the solution out of the rest of this job, and tells the supervisor why.

        The rejection is filed under `shape`, or else under the job's.
        """
        job_state, is_wrong = self.job_state, flaw.kind is VerdictKind.WRONG
        rejection = Rejected(
            shape or job_state.shape,
            self.worker.device,
            self.solution(solution_id),
            reason=flaw.text,
            kind=flaw.kind,
            recheck=RecheckStage.AWAITED if is_wrong else RecheckStage.NOT_NEEDED,
            setup=setup,
        )
        verdicts = [*job_state.own_verdicts.from_kernel(rejection.id), *rejection.verdicts]
        job_state.own_verdicts = job_state.own_verdicts.replacing(rejection.id, verdicts)
        self._fastest_us = math.inf
        self.worker.link.send(rejection)
        self.note_skipped([solution_id])

    def time_single_launch(self, solution_id: SolutionId) -> float | None:
        time_us = self._sample(solution_id, partial(self.gemm.start_single_launch, solution_id), 1)
        if time_us is not None and time_us <= 0:
            return self.time(solution_id, 1)  # a late host spoils a graph's time far less
        return time_us

    def time(self, solution_id: SolutionId, launches: int) -> float | None:
        start = partial(self.gemm.start_timing, solution_id, launches)
        if (time_us := self._sample(solution_id, start, launches)) is None or time_us <= 0:
            return None
        self._fastest_us = min(self._fastest_us, time_us)
        return time_us

    def time_busy(self, solution_id: SolutionId, launches: int, repeats: int) -> float | None:
        """Times a batch after repeating it for long enough to load the GPU."""
        self.worker.rest.wait()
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
        reference, where = self.reference, self.where(self.shape, placement)
        start = partial(self.gemm.start_check, solution_id, launches)
        output = self._launch(solution_id, placement, launches, start, self.gemm.finish_check)
        if output is None and (verdict := self.verdict_against(solution_id)):
            raise ForbiddenLaunchError(verdict.reason)
        if output is None:
            raise RefusedLaunchError(f"the library does not launch it{where}")
        return self.flaw_in(output, solution_id, reference, where)

    def flaw_in(
        self, output: Output, solution_id: SolutionId, reference: "Reference", where: str
    ) -> Flaw | None:
        """Holds a launch's output against its answer. A stray write ends the worker."""
        if output.stray_write:
            raise self.exit_blaming(solution_id, ExitReport(output.stray_write, Cause.STRAY_WRITE))
        self.enter_reference()
        flaw = reference.mismatch(output.values, output.roundings)
        return Flaw(flaw.kind, flaw.text + where) if flaw else None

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
        if self.compiled:
            launches = self.compiled.timed_launches(launches)
        self.worker.rest.wait()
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

    def where(self, shape: Shape, placement: Placement) -> str:
        """Returns the words that say how a launch differs from a plain one at the job's shape."""
        where = ""
        if not self._is_jobs_layer:
            where += f" at {shape}"
        elif shape != self.job_state.shape:
            where += f" at {self.layer.dimension}={token_count(shape)}"
        if values := self.values.in_words:
            where += f" with {values}"
        if placement is not Placement.PLAIN:
            where += f" in the {placement.value} placement"
        return where

    def _running_phase(self) -> Phase:
        setup = self.job_state.setup
        is_ordinary = setup is None or (
            setup.m == self.job_state.shape.m
            and setup.call is None
            and setup.placement in (Placement.ROTATING, Placement.PLAIN)
        )
        return Phase.LAUNCH if is_ordinary else Phase.AUDIT

    def enter_reference(self) -> None:
        """Says that torch works from here on, so that a fault is laid to no solution."""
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
        self.note_setup(solution, self.shape, placement, self.gemm.arrange(placement, solution_id))
        return self.run_in_flight(solution, start, finish, launches, repeats)

    def note_setup(
        self, solution: Solution, shape: Shape, placement: Placement, buffers: tuple[Buffer, ...]
    ) -> None:
        """Records the circumstances of the next launch, from which a fault in it is explained."""
        job_state = self.job_state
        is_told_by_m = self._is_jobs_layer and shape.k == job_state.shape.k
        call = None if is_told_by_m else shape
        setup = LaunchSetup(shape.m, placement, buffers, call, self.values)
        if setup != job_state.setup:
            job_state.setup = setup
            self._in_flight.set_setup(setup)
        if job_state.options.announces_launches:
            self.worker.link.announce(
                Launching(job_state.shape, self.worker.device, solution, setup)
            )
        job_state.launched.pop(solution.index, None)
        job_state.launched[solution.index] = None

    def run_in_flight(
        self,
        solution: Solution,
        start: Callable[[], None],
        finish: Callable[[], Result],
        launches: int = 1,
        repeats: int = 1,
    ) -> Result | None:
        """Runs launches under their deadlines, and returns None if the library refuses them."""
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
            self._refused.add(solution.index)
            result = None
        else:
            self._in_flight.enter(self._running_phase(), deadline_s, solution)
            result = finish()
            if self.job_state.pause_s:
                self.pause(solution.index, self.job_state.pause_s)
        self._in_flight.launch_finished(solution)
        if self.job_state.options.announces_launches:
            self.worker.link.announce(LaunchFinished())
        return result
