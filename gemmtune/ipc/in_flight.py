"""Shared memory in which a worker says what it is doing, so that it can be read after a death."""

import ctypes
from typing import Any, NamedTuple

import msgspec

from gemmtune.gemm import LaunchSetup, Shape, Solution
from gemmtune.journal.records import Phase

LOAD_DEADLINE_S = 300.0  # importing torch or reading kernel tables, perhaps from a cold NFS
_NAME_BYTES = 4096
_PHASES = tuple(Phase)


def launch_deadline_s(shape: Shape) -> float:
    """Allows for a solution that is a thousand times slower than a good one."""
    return 10 + shape.flops / 5e10 + shape.size_bytes / 1e9 + shape.k * 1e-6


def reference_deadline_s(shape: Shape) -> float:
    """Allows for fp64 on one busy core."""
    return LOAD_DEADLINE_S + shape.flops / 5e8 + shape.size_bytes / 1e7


class _Shared(ctypes.Structure):
    _fields_ = (
        ("step", ctypes.c_uint64),
        ("deadline_s", ctypes.c_double),
        ("index", ctypes.c_int64),
        ("launches_finished", ctypes.c_uint64),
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
    launches_finished: int  # in the current job
    setup: LaunchSetup | None


class InFlight:
    def __init__(self, memory: Any) -> None:
        self._shared = _Shared.from_buffer(memory)
        self._written: Solution | None = None

    def enter(self, phase: Phase, deadline_s: float, solution: Solution | None = None) -> None:
        shared = self._shared
        if solution is not None and solution != self._written:
            shared.has_solution = False  # a death in the middle must not leave half a name
            shared.index = solution.index
            shared.name, shared.kernel = solution.name.encode(), solution.kernel.encode()
            self._written = solution
        shared.step += 1
        shared.phase, shared.deadline_s = _PHASES.index(phase), deadline_s
        shared.has_solution = solution is not None

    def set_setup(self, setup: LaunchSetup) -> None:
        """Only while no solution is in flight."""
        self._shared.setup = msgspec.json.encode(setup)

    def launch_finished(self) -> None:
        """The device has been synchronised, so no solution is in flight."""
        self._shared.launches_finished += 1
        self.enter(Phase.LOAD, LOAD_DEADLINE_S)

    def idle(self) -> None:
        self._shared.launches_finished = 0
        self.enter(Phase.IDLE, float("inf"))

    def step_and_deadline(self) -> tuple[int, float]:
        """A number that changes with every step, and how long this step may take."""
        return self._shared.step, self._shared.deadline_s

    def position(self) -> Position:
        shared = self._shared
        solution = setup = None
        if shared.has_solution:
            solution = Solution(shared.index, shared.name.decode(), shared.kernel.decode())
            setup = msgspec.json.decode(shared.setup, type=LaunchSetup) if shared.setup else None
        return Position(_PHASES[shared.phase], solution, shared.launches_finished, setup)
