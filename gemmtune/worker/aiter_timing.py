"""Times what the installed aiter runs today, turn about with our winner and on the same timer."""

import os
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from itertools import cycle
from time import monotonic
from typing import Any

import torch

from gemmtune.backends.gpu.engine import GpuBackend
from gemmtune.backends.gpu.placement import ROTATION_BYTES
from gemmtune.backends.operands import make_operands, preshuffle, torch_dtype
from gemmtune.backends.protocol import DeviceError
from gemmtune.gemm import Scale, Shape, SolutionId
from gemmtune.ipc.in_flight import reference_deadline_s
from gemmtune.journal.codes import Phase
from gemmtune.journal.records import AiterTiming, Pick
from gemmtune.machine.aiter_generation import TAKES_PRESHUFFLED_FOR_PLAIN, Generation, generation_of
from gemmtune.machine.aiter_package import TIME_AITER_VARIABLE, aiter_folder, tables_fingerprint
from gemmtune.search.race import confirm
from gemmtune.worker.clock_meters import rested_meter
from gemmtune.worker.launcher import Launcher

Launch = Callable[[], None]

# The first would change its choice; the others make it write files or tune by itself.
_AITER_VARIABLES = ("AITER_CONFIG_GEMM_BF16", "AITER_TUNE_GEMM", "HIP_ONLINE_TUNING")
_COMPILE_DEADLINE_S = 1800.0  # aiter compiles a kernel at its first use
_MAX_COPIES = 256  # more than one comparison launches
_AITER = "aiter"  # stands for aiter's own choice among the solution ids


class DeviceClock:
    """Puts torch's work on the backend's stream, under the timer that times our solutions."""

    device = "cuda"

    def __init__(self, backend: GpuBackend) -> None:
        self._stream, self._timer = backend.stream, backend.timer

    def time(self, launch: Launch, launches: int) -> float:
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(torch.cuda.ExternalStream(self._stream.handle.value)):
                launch()  # neither loading code nor allocating memory may happen under capture
                self._stream.synchronize()
                self._timer.start_batch(launch, launches)
                return self._timer.finish()
        except Exception:
            self._stream.renew()  # a capture may have failed
            self._stream.forget_error()
            raise


def clock_of(launcher: Launcher) -> DeviceClock | None:
    """Returns the clock for torch's work on the launcher's GPU, if torch works there."""
    backend = launcher.backend
    if isinstance(backend, GpuBackend) and backend.torch_device != "cpu":
        return DeviceClock(backend)
    return None


class NotTimedError(Exception):
    """aiter is installed, and the message says why it was not timed."""


class AiterTimer:
    """Times aiter against our winners. A worker has one for its whole life.

    No solution of ours is in flight while aiter runs, so its crash blames none. The shape then
    comes back with torch kept on the host, and the worker that gets it so leaves aiter alone.
    """

    def __init__(self) -> None:
        self._has_given_up = False

    def time(self, launcher: Launcher, winner: Pick, is_wanted: bool) -> AiterTiming | None:
        """Times the winner and aiter's own choice in turns.

        It returns None if there is no aiter.
        """
        self._has_given_up |= launcher.job_state.options.torch_on_host
        if (folder := aiter_folder()) is None:
            return None
        if not is_wanted:
            raise NotTimedError(f"{TIME_AITER_VARIABLE} is 0")
        if launcher.shape.preshuffled and generation_of(folder) < Generation.PRESHUFFLE_IN_KEY:
            raise NotTimedError(TAKES_PRESHUFFLED_FOR_PLAIN)
        if (clock := clock_of(launcher)) is None:
            raise NotTimedError("torch is not on the GPU")
        if self._has_given_up:
            raise NotTimedError("a worker ended in aiter's or torch's own work")
        if not all(map(launcher.may_run, launcher.gemm.suggested[:1])):
            raise NotTimedError("aiter may run the library's default, which is unsafe here")
        meter = _Meter(launcher, clock)
        times = confirm(meter, winner.solution.index, _AITER, winner.time_us)
        if times is None or times.default_time_us is None:
            raise NotTimedError(meter.failure or "the timer gave no figure")
        return AiterTiming(times.time_us, times.default_time_us, _fingerprint(folder))


AITER = AiterTimer()
_fingerprint = cache(tables_fingerprint)


class _Meter:
    """A meter that times aiter as one more solution of the launcher."""

    def __init__(self, launcher: Launcher, clock: DeviceClock) -> None:
        self._launcher, self._clock = launcher, clock
        self._rested = rested_meter(launcher)
        self._launch: Launch | None = None
        self.failure: str | None = None

    def time_single_launch(self, solution_id: SolutionId) -> float | None:
        return self.time(solution_id, 1)

    def time(self, solution_id: SolutionId, launches: int) -> float | None:
        if self.failure:
            return None
        if solution_id != _AITER:
            return self._rested.time(solution_id, launches)
        shape, in_flight = self._launcher.shape, self._launcher.worker.in_flight
        compiling_s = 0 if self._launch else _COMPILE_DEADLINE_S
        in_flight.enter(Phase.REFERENCE, reference_deadline_s(shape) + compiling_s)
        try:
            self._launch = self._launch or _aiter_launch(shape, self._clock.device)
            # The timer may ask for a sample again, but never twice in a row.
            measure = partial(self._clock.time, self._launch, launches)
            began = monotonic()
            time_us = measure() or measure()
        except DeviceError:
            raise
        except (Exception, SystemExit) as error:
            self.failure = f"aiter raised {type(error).__name__}: {error}".partition("\n")[0]
            return None
        self._launcher.job_state.add_load(began, launches * time_us)
        return time_us if time_us > 0 else None


@cache
def _entry_point() -> Any:
    """Returns aiter's GEMM function, or what importing it raised. A second try would be as slow."""
    for name in _AITER_VARIABLES:
        os.environ.pop(name, None)
    try:
        return import_module("aiter.tuned_gemm").tgemm.mm
    except (Exception, SystemExit) as error:
        return error


def _aiter_launch(shape: Shape, device: str) -> Launch:
    """Returns a launch of aiter's GEMM on rotating inputs, as our solutions get them.

    Outputs are aiter's to allocate, which can only favour it.
    """
    if isinstance(multiply := _entry_point(), BaseException):
        raise multiply
    operands = make_operands(shape, device)
    weights = preshuffle(operands.a, shape) if shape.preshuffled else operands.a
    weights = weights.view(torch_dtype(shape.dtype)).view(shape.n, shape.k)
    options: dict[str, object] = {"bias": operands.bias, "otype": torch_dtype(shape.out_dtype)}
    if operands.scale_a is not None and operands.scale_b is not None:
        # Its a is the activations, where the library's A is the weights.
        scales = operands.scale_b, operands.scale_a
        if shape.scale is Scale.ROW:
            scales = scales[0].view(-1, 1), scales[1].view(1, -1)
        options |= {"scale_a": scales[0], "scale_b": scales[1]}
    count = min(_MAX_COPIES, -(-ROTATION_BYTES // (shape.a.size_bytes + shape.b.size_bytes)))
    copies = [(operands.b.view(shape.m, shape.k).clone(), weights.clone()) for _ in range(count)]
    if shape.preshuffled:
        for _, copy in copies:
            vars(copy)["is_shuffled"] = True
    ring = cycle(copies)

    def launch() -> None:
        multiply(*next(ring), **options)

    return launch
