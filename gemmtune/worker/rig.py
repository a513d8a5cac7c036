"""Runs solutions of one shape, always saying beforehand which one is in flight."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch

from gemmtune.backends.operands import make_operands
from gemmtune.backends.protocol import Problem, RefusedLaunchError
from gemmtune.gemm import Shape, kernel_id
from gemmtune.worker.flight import (
    LOAD_DEADLINE_S,
    Flight,
    Phase,
    launch_deadline_s,
    reference_deadline_s,
)
from gemmtune.worker.messages import Cause, LastWords, SpoiledError
from gemmtune.worker.reference import Reference

_TIMING_TRIES = 3
Result = TypeVar("Result")


class Rig:
    """Times come back as None for a solution that may not or cannot run."""

    def __init__(
        self,
        problem: Problem,
        shape: Shape,
        flight: Flight,
        timeout_s: float | None,
        banned: Callable[[], frozenset[str]],
    ) -> None:
        self.problem, self.shape = problem, shape
        self._flight, self._banned = flight, banned
        self._deadline_s = timeout_s or launch_deadline_s(shape)
        self.exempt: int | None = None  # the subject of a trial runs although it is banned
        self.excluded: set[int] = set()
        self.avoided: set[str] = set()
        self.since_last_pass: dict[int, None] = {}  # launched, in order

    def load_operands(self, torch_device: str) -> None:
        self._enter_reference()
        try:
            operands = make_operands(self.shape, torch_device)
            self._reference = Reference(operands)
        except torch.cuda.OutOfMemoryError:
            operands = make_operands(self.shape, "cpu")
            self._reference = Reference(operands)
        self.problem.load(operands)

    def may_run(self, index: int) -> bool:
        if index in self.excluded or index not in self.problem.space:
            return False
        kernel = kernel_id(self.problem.solution(index).kernel)
        if kernel in self._banned() and index != self.exempt:
            self.avoided.add(kernel)
            return False
        return self.problem.supports(index)

    def glance(self, index: int) -> float | None:
        start = partial(self.problem.start_glance, index)
        time_us = self._fly(index, start, self.problem.finish_timing)
        return None if time_us is None else max(0.0, time_us)

    def time(self, index: int, launches: int) -> float | None:
        start = partial(self.problem.start_timing, index, launches)
        for _ in range(_TIMING_TRIES):
            time_us = self._fly(index, start, self.problem.finish_timing)
            if time_us is None or time_us > 0:
                return time_us
        return None

    def flaw(self, index: int) -> str | None:
        """Launch into an output of NaN and check every element. Raises if it cannot be launched."""
        output = self._fly(
            index, partial(self.problem.start_check, index), self.problem.finish_check
        )
        if output is None:
            raise RefusedLaunchError("the library does not launch it")
        if output.stray_bytes:
            text = f"it changed {output.stray_bytes} bytes outside its output"
            raise self.accusation(index, LastWords(text, Cause.STRAY_WRITE))
        self._enter_reference()
        flaw = self._reference.mismatch(output.values, output.roundings)
        if flaw is None:
            self.since_last_pass.clear()
        return flaw

    def accusation(self, index: int, last_words: LastWords) -> SpoiledError:
        """Raising this ends the worker with the solution in flight, like any other fault."""
        self._flight.enter(Phase.LAUNCH, self._deadline_s, self.problem.solution(index))
        return SpoiledError(last_words)

    def _enter_reference(self) -> None:
        self._flight.enter(Phase.REFERENCE, reference_deadline_s(self.shape))

    def _fly(
        self, index: int, start: Callable[[], None], finish: Callable[[], Result]
    ) -> Result | None:
        if not self.may_run(index):
            return None
        solution = self.problem.solution(index)
        self.since_last_pass[index] = None
        self._flight.enter(Phase.LOAD, LOAD_DEADLINE_S + self._deadline_s, solution)
        try:
            start()
        except RefusedLaunchError:
            self.problem.settle()
            self.excluded.add(index)
            result = None
        else:
            self._flight.enter(Phase.LAUNCH, self._deadline_s, solution)
            result = finish()
        self._flight.land()
        return result
