"""Shared memory in which a worker says what it is doing, so that it can be read after a death."""

import ctypes
import time
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from gemmtune.gemm import LaunchSetup, Shape, Solution, kernel_id
from gemmtune.journal.records import Phase

LOAD_DEADLINE_S = 300.0  # importing torch or reading kernel tables, perhaps from a cold NFS
_NAME_BYTES = 4096
_MAX_PREDECESSORS, _PREDECESSORS_S = 128, 0.25  # how far back a late fault is traced
_PHASES = tuple(Phase)


def launch_deadline_s(shape: Shape, launches: int = 1) -> float:
    """Allows for a solution that is a thousand times slower than a good one."""
    return 10 + launches * (shape.flops / 5e10 + shape.size_bytes / 1e9 + shape.k * 1e-6)


def reference_deadline_s(shape: Shape) -> float:
    """Allows for fp64 on one busy core."""
    return LOAD_DEADLINE_S + shape.flops / 5e8 + shape.size_bytes / 1e7


class _Finished(ctypes.Structure):
    _fields_ = (("index", ctypes.c_int64), ("at", ctypes.c_double), ("kernel", ctypes.c_char * 16))


class _Shared(ctypes.Structure):
    _fields_ = (
        ("step", ctypes.c_uint64),
        ("deadline_s", ctypes.c_double),
        ("entered_at", ctypes.c_double),
        ("index", ctypes.c_int64),
        ("launches", ctypes.c_uint64),
        ("finished_count", ctypes.c_uint64),
        ("finished", _Finished * _MAX_PREDECESSORS),
        ("phase", ctypes.c_uint8),
        ("has_solution", ctypes.c_bool),
        ("name", ctypes.c_char * _NAME_BYTES),
        ("kernel", ctypes.c_char * _NAME_BYTES),
        ("setup", ctypes.c_char * _NAME_BYTES),
    )


SIZE_BYTES = ctypes.sizeof(_Shared)


class Position(NamedTuple):
    phase: Phase
    solution: Solution | None
    setup: LaunchSetup | None
    launches: int  # begun in the current job
    predecessors: dict[int, str]  # kernel ids of the solutions that just finished, latest first
    since_launch_s: float  # from the end of the last launch to the worker's last step


class InFlight:
    def __init__(self, memory: Any) -> None:
        self._shared = _Shared.from_buffer(memory)
        self._written: Solution | None = None

    def enter(self, phase: Phase, deadline_s: float, solution: Solution | None = None) -> None:
        shared = self._shared
        if solution is not None and solution is not self._written:
            shared.has_solution = False  # a death in the middle must not leave half a name
            shared.index = solution.index
            shared.name, shared.kernel = solution.name.encode(), solution.kernel.encode()
            self._written = solution
        shared.step, shared.entered_at = shared.step + 1, time.monotonic()
        shared.phase, shared.deadline_s = _PHASES.index(phase), deadline_s
        shared.has_solution = solution is not None

    def set_setup(self, setup: LaunchSetup) -> None:
        """Only while no solution is in flight."""
        self._shared.setup = msgspec.json.encode(setup)

    def count_launches(self, launches: int) -> None:
        self._shared.launches += launches

    def launch_finished(self, solution: Solution) -> None:
        """The device has been synchronised, so no solution is in flight."""
        shared, count = self._shared, self._shared.finished_count
        latest = shared.finished[(count - 1) % _MAX_PREDECESSORS]
        if not count or latest.index != solution.index:
            latest = shared.finished[count % _MAX_PREDECESSORS]
            latest.index, latest.kernel = solution.index, kernel_id(solution.kernel).encode()
            shared.finished_count += 1
        latest.at = time.monotonic()
        self.enter(Phase.LOAD, LOAD_DEADLINE_S)

    def idle(self) -> None:
        self._shared.launches, self._shared.finished_count, self._shared.setup = 0, 0, b""
        self.enter(Phase.IDLE, float("inf"))

    def step_and_deadline(self) -> tuple[int, float]:
        """A number that changes with every step, and how long this step may take."""
        return self._shared.step, self._shared.deadline_s

    def position(self) -> Position:
        shared, solution, setup = self._shared, None, None
        if shared.has_solution:
            solution = Solution(shared.index, shared.name.decode(), shared.kernel.decode())
        with suppress(msgspec.DecodeError):  # there is none, or a late fault tore it
            setup = msgspec.json.decode(shared.setup, type=LaunchSetup)
        places = reversed(range(shared.finished_count)[-_MAX_PREDECESSORS:])
        finished = [shared.finished[place % _MAX_PREDECESSORS] for place in places]
        predecessors = {
            each.index: each.kernel.decode()
            for each in finished
            if shared.entered_at - each.at < _PREDECESSORS_S
        }
        since_s = shared.entered_at - finished[0].at if finished else 0.0
        return Position(self.phase, solution, setup, shared.launches, predecessors, since_s)

    @property
    def phase(self) -> Phase:
        return _PHASES[int(self._shared.phase)]
