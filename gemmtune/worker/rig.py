"""Runs solutions of one shape, always saying beforehand which one is in flight."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import torch

from gemmtune.backends.operands import make_operands
from gemmtune.backends.protocol import Backend, RefusedLaunchError
from gemmtune.gemm import Device, Placement, Scene, Shape, Solution, kernel_id
from gemmtune.outcomes import Launching
from gemmtune.worker.flight import (
    LOAD_DEADLINE_S,
    Flight,
    Phase,
    launch_deadline_s,
    reference_deadline_s,
)
from gemmtune.worker.link import Link
from gemmtune.worker.messages import Cause, LastWords, Settings, SpoiledError
from gemmtune.worker.reference import Reference

_GLANCE_TRIES, _TIMING_TRIES = 2, 3
Result = TypeVar("Result")


@dataclass(frozen=True)
class Station:
    """What a worker has for its whole life."""

    backend: Backend
    device: Device
    link: Link
    flight: Flight
    settings: Settings


@dataclass
class Ledger:
    """What the rigs of one job share."""

    shape: Shape
    torch_on_host: bool = False
    announces_launches: bool = False
    exempt: int | None = None  # the subject of a trial runs although it is banned
    avoided: set[str] = field(default_factory=set)  # ids of banned kernels that were asked for
    launched: dict[int, None] = field(default_factory=dict)  # the latest last
    scene: Scene | None = None


class Rig:
    """Times come back as None for a solution that may not or cannot run."""

    def __init__(self, station: Station, ledger: Ledger, m: int | None = None) -> None:
        self.station, self.ledger = station, ledger
        self.shape = replace(ledger.shape, m=m) if m else ledger.shape
        self._flight = station.flight
        self._flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
        self.problem = station.backend.open(self.shape)
        self.excluded: set[int] = set()
        self._deadline_s = station.settings.timeout_s or launch_deadline_s(self.shape)
        self._resized: dict[int, Rig] = {}

    def close(self) -> None:
        for rig in self._resized.values():
            rig.close()
        self.problem.close()

    def load(self, reference: Reference | None = None) -> None:
        self._enter_reference()
        device = "cpu" if self.ledger.torch_on_host else self.station.backend.torch_device
        try:
            self._reference = reference or Reference(make_operands(self.shape, device))
        except torch.cuda.OutOfMemoryError:
            self._reference = Reference(make_operands(self.shape, "cpu"))
        self.problem.load(self._reference.operands)

    def at(self, m: int) -> "Rig":
        """A rig for the same layer with another token count."""
        if m != self.shape.m and m not in self._resized:
            self._resized[m] = rig = Rig(self.station, self.ledger, m)
            rig.load(self._reference.first_rows(m) if m < self.shape.m else None)
        return self._resized.get(m, self)

    def solution(self, index: int) -> Solution:
        solution = self.problem.solution(index)
        assert solution is not None
        return solution

    def may_run(self, index: int) -> bool:
        if index in self.excluded or (solution := self.problem.solution(index)) is None:
            return False
        banned = self.station.link.bans().banned
        if banned and kernel_id(solution.kernel) in banned and index != self.ledger.exempt:
            self.ledger.avoided.add(kernel_id(solution.kernel))
            return False
        return self.problem.workspace_bytes(index) is not None

    def glance(self, index: int) -> float | None:
        time_us = self._sample(index, partial(self.problem.start_glance, index), _GLANCE_TRIES)
        return None if time_us is None else max(0.0, time_us)

    def time(self, index: int, launches: int) -> float | None:
        start = partial(self.problem.start_timing, index, launches)
        time_us = self._sample(index, start, _TIMING_TRIES)
        return time_us if time_us is not None and time_us > 0 else None

    def flaw(
        self, index: int, placement: Placement = Placement.PLAIN, launches: int = 1
    ) -> str | None:
        """Launch into an output of NaN and check every element. Raises if it cannot be launched."""
        start = partial(self.problem.start_check, index, launches)
        output = self._fly(index, placement, start, self.problem.finish_check)
        if output is None:
            raise RefusedLaunchError(f"the library does not launch it{self._where(placement)}")
        if output.stray_write:
            raise self.accusation(index, LastWords(output.stray_write, Cause.STRAY_WRITE))
        self._enter_reference()
        flaw = self._reference.mismatch(output.values, output.roundings)
        return flaw and flaw + self._where(placement)

    def accusation(self, index: int, last_words: LastWords) -> SpoiledError:
        """Raising this ends the worker with the solution in flight, like any other fault."""
        self._flight.enter(self._running_phase(), self._deadline_s, self.solution(index))
        return SpoiledError(last_words)

    def _sample(self, index: int, start: Callable[[], None], tries: int) -> float | None:
        """Not positive if every try was void."""
        for _ in range(tries):
            time_us = self._fly(index, Placement.ROTATING, start, self.problem.finish_timing)
            if time_us is None or time_us > 0:
                break
        return time_us

    def _where(self, placement: Placement) -> str:
        at_m = f" at M={self.shape.m}" if self.shape != self.ledger.shape else ""
        return at_m + (
            f" in the {placement.value} placement" if placement is not Placement.PLAIN else ""
        )

    def _running_phase(self) -> Phase:
        scene = self.ledger.scene
        is_ordinary = scene is None or (
            scene.m == self.ledger.shape.m
            and scene.placement in (Placement.ROTATING, Placement.PLAIN)
        )
        return Phase.LAUNCH if is_ordinary else Phase.AUDIT

    def _enter_reference(self) -> None:
        self._flight.enter(Phase.REFERENCE, reference_deadline_s(self.shape))

    def _fly(
        self,
        index: int,
        placement: Placement,
        start: Callable[[], None],
        finish: Callable[[], Result],
    ) -> Result | None:
        if not self.may_run(index):
            return None
        solution = self.solution(index)
        self._set_out(solution, placement)
        self._flight.enter(Phase.LOAD, LOAD_DEADLINE_S + self._deadline_s, solution)
        try:
            start()
        except RefusedLaunchError:
            self.problem.settle()
            self.excluded.add(index)
            result = None
        else:
            self._flight.enter(self._running_phase(), self._deadline_s, solution)
            result = finish()
        self._flight.land()
        return result

    def _set_out(self, solution: Solution, placement: Placement) -> None:
        ledger = self.ledger
        buffers = self.problem.arrange(placement, solution.index)
        scene = ledger.scene
        if scene is None or (scene.m, scene.placement, scene.buffers) != (
            self.shape.m,
            placement,
            buffers,
        ):
            ledger.scene = scene = Scene(self.shape.m, placement, buffers)
            self._flight.set_scene(scene)
        if ledger.announces_launches and solution.index != next(reversed(ledger.launched), None):
            self.station.link.announce(
                Launching(ledger.shape, self.station.device, solution, scene)
            )
        ledger.launched.pop(solution.index, None)
        ledger.launched[solution.index] = None
