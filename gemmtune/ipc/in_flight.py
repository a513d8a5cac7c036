"""Shared memory in which a worker says what it is doing, so that it can be read after a death."""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import msgspec

from gemmtune.gemm import LaunchSetup, Shape, Solution, SolutionId, kernel_id
from gemmtune.journal.codes import Phase

LOAD_DEADLINE_S = 300.0  # importing torch or reading kernel tables, perhaps from a cold NFS
_NAME_BYTES, _ID_BYTES = 4096, 512
_MAX_PREDECESSORS, _PREDECESSORS_S = 128, 0.25  # how far back a late fault is traced
_PHASES = tuple(Phase)


def launch_deadline_s(shape: Shape, launches: int = 1) -> float:
    """Returns a deadline that allows for a solution a thousand times slower than a good one."""
    return 10 + launches * (shape.flops / 5e10 + shape.size_bytes / 1e9 + shape.k * 1e-6)


def reference_deadline_s(shape: Shape) -> float:
    """Returns a deadline that allows for computing the reference in fp64 on one busy core."""
    return LOAD_DEADLINE_S + shape.flops / 5e8 + shape.size_bytes / 1e7


class _Finished(ctypes.Structure):
    _fields_ = (
        ("solution_id", ctypes.c_char * _ID_BYTES),  # as JSON
        ("at", ctypes.c_double),
        ("kernel", ctypes.c_char * 16),
    )


class _Shared(ctypes.Structure):
    _fields_ = (
        ("step", ctypes.c_uint64),
        ("deadline_s", ctypes.c_double),
        ("entered_at", ctypes.c_double),
        ("launches", ctypes.c_uint64),
        ("finished_count", ctypes.c_uint64),
        ("finished", _Finished * _MAX_PREDECESSORS),
        ("phase", ctypes.c_uint8),
        ("has_solution", ctypes.c_bool),
        ("is_asking_for_default", ctypes.c_bool),
        ("solution_id", ctypes.c_char * _ID_BYTES),
        ("name", ctypes.c_char * _NAME_BYTES),
        ("kernel", ctypes.c_char * _NAME_BYTES),
        ("setup", ctypes.c_char * _NAME_BYTES),
    )


SIZE_BYTES = ctypes.sizeof(_Shared)


class Position(NamedTuple):
    """What a worker was doing when its shared memory was read."""

    phase: Phase
    solution: Solution | None
    setup: LaunchSetup | None
    launches: int  # begun in the current job
    predecessors: dict[SolutionId, str]  # those that just finished, latest first, with kernel ids
    since_launch_s: float  # from the end of the last launch to the worker's last step


class InFlight:
    """The shared memory of one worker, which it writes and its supervisor reads."""

    def __init__(self, memory: Any) -> None:
        self._shared = _Shared.from_buffer(memory)
        self._written: Solution | None = None

    def enter(self, phase: Phase, deadline_s: float, solution: Solution | None = None) -> None:
        """Begins a step with its own deadline, and names the solution in flight during it."""
        shared = self._shared
        if solution is not None and solution is not self._written:
            shared.has_solution = False  # a death in the middle must not leave half a name
            shared.solution_id = msgspec.json.encode(solution.index)
            shared.name, shared.kernel = solution.name.encode(), solution.kernel.encode()
            self._written = solution
        shared.step, shared.entered_at = shared.step + 1, time.monotonic()
        shared.phase, shared.deadline_s = _PHASES.index(phase), deadline_s
        shared.has_solution = solution is not None

    @contextmanager
    def asking_for_default(self) -> Iterator[None]:
        """Says that the host is in the library's heuristic, while a solution may be in flight.

        An error leaves the mark in place, for the supervisor to read after the worker's death.
        """
        self._shared.is_asking_for_default = True
        yield
        self._shared.is_asking_for_default = False

    def set_setup(self, setup: LaunchSetup) -> None:
        """Records where the operands lie. Call it only while no launch is under way."""
        self._shared.setup = msgspec.json.encode(setup)

    def count_launches(self, launches: int) -> None:
        self._shared.launches += launches

    def launch_finished(self, solution: Solution) -> None:
        """Records that the device has been synchronised, so that no solution is in flight."""
        shared, count = self._shared, self._shared.finished_count
        latest = shared.finished[(count - 1) % _MAX_PREDECESSORS]
        solution_id = msgspec.json.encode(solution.index)
        if not count or latest.solution_id != solution_id:
            latest = shared.finished[count % _MAX_PREDECESSORS]
            latest.solution_id, latest.kernel = solution_id, kernel_id(solution.kernel).encode()
            shared.finished_count += 1
        latest.at = time.monotonic()
        self.enter(Phase.LOAD, LOAD_DEADLINE_S)

    def idle(self) -> None:
        self._shared.launches, self._shared.finished_count, self._shared.setup = 0, 0, b""
        self.enter(Phase.IDLE, float("inf"))

    def step_and_deadline(self) -> tuple[int, float]:
        """Returns a number that changes with every step, and how long this step may take."""
        return self._shared.step, self._shared.deadline_s

    def position(self) -> Position:
        shared, solution, setup = self._shared, None, None
        if shared.has_solution:
            solution_id = msgspec.json.decode(shared.solution_id)
            solution = Solution(solution_id, shared.name.decode(), shared.kernel.decode())
        with suppress(msgspec.DecodeError):  # there is none, or a late fault tore it
            setup = msgspec.json.decode(shared.setup, type=LaunchSetup)
        places = reversed(range(shared.finished_count)[-_MAX_PREDECESSORS:])
        finished = [shared.finished[place % _MAX_PREDECESSORS] for place in places]
        predecessors = {}
        for each in finished:
            if shared.entered_at - each.at < _PREDECESSORS_S:
                with suppress(msgspec.DecodeError):  # a late fault tore it
                    predecessors[msgspec.json.decode(each.solution_id)] = each.kernel.decode()
        since_s = shared.entered_at - finished[0].at if finished else 0.0
        return Position(self.phase, solution, setup, shared.launches, predecessors, since_s)

    @property
    def launches(self) -> int:
        """Gives the number of launches that were begun in the current job."""
        return int(self._shared.launches)

    @property
    def is_asking_for_default(self) -> bool:
        return bool(self._shared.is_asking_for_default)

    @property
    def phase(self) -> Phase:
        return _PHASES[int(self._shared.phase)]
