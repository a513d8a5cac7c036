"""Times what the installed aiter runs today, turn about with our winner and on the same timer."""

import os
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from itertools import cycle
from typing import Any

import torch

from gemmtune.backends.engine import GpuBackend
from gemmtune.backends.operands import make_operands, preshuffle, torch_dtype
from gemmtune.backends.placement import ROTATION_BYTES
from gemmtune.backends.protocol import DeviceError
from gemmtune.gemm import Scale, Shape
from gemmtune.inputs.aiter_package import aiter_folder, tables_fingerprint
from gemmtune.outcomes import Pick, Rivalry
from gemmtune.search.race import confirm
from gemmtune.worker.flight import Phase, reference_deadline_s
from gemmtune.worker.rig import Rig

Launch = Callable[[], None]

SWITCH = "GEMMTUNE_TIME_AITER"
# The first would change its choice; the others make it write files or tune by itself.
_AITER_VARIABLES = ("AITER_CONFIG_GEMM_BF16", "AITER_TUNE_GEMM", "HIP_ONLINE_TUNING")
_COMPILE_DEADLINE_S = 1800.0  # aiter compiles a kernel at its first use
_MAX_COPIES = 256  # more than one comparison launches
_AITER = -(1 << 62)  # as an index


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


def clock_of(rig: Rig) -> DeviceClock | None:
    backend = rig.station.backend
    if isinstance(backend, GpuBackend) and backend.torch_device != "cpu":
        return DeviceClock(backend)
    return None


class Rival:
    """One for the life of a worker.

    No solution of ours is in flight while aiter runs, so its crash blames none. The shape then
    comes back with torch kept on the host, and the worker that gets it so leaves aiter alone.
    """

    def __init__(self) -> None:
        self._why_given_up: str | None = None

    def compare(self, rig: Rig, winner: Pick, is_default_safe: bool) -> Rivalry | str | None:
        """The times, or why there are none. None where aiter has no part."""
        if rig.ledger.torch_on_host:
            self._why_given_up = "a worker ended in aiter's or torch's own work"
        if (folder := aiter_folder()) is None or not rig.shape.is_plain_linear:
            return None
        if os.environ.get(SWITCH) == "0":
            return f"{SWITCH} is 0"
        if (clock := clock_of(rig)) is None:
            return "torch is not on the GPU"
        if self._why_given_up:
            return self._why_given_up
        if not is_default_safe:
            return "aiter may run the library's default, which is unsafe here"
        meter = _Meter(rig, clock)
        times = confirm(meter, winner.solution.index, _AITER, winner.time_us)
        if times is None or times.default_time_us is None:
            return meter.failure or "the timer gave no figure"
        return Rivalry(times.time_us, times.default_time_us, _fingerprint(folder))


RIVAL = Rival()
_fingerprint = cache(tables_fingerprint)


class _Meter:
    """The rig, with aiter as one more solution."""

    def __init__(self, rig: Rig, clock: DeviceClock) -> None:
        self._rig, self._clock = rig, clock
        self._launch: Launch | None = None
        self.failure: str | None = None

    def glance(self, index: int) -> float | None:
        return self.time(index, 1)

    def time(self, index: int, launches: int) -> float | None:
        if self.failure:
            return None
        if index != _AITER:
            return self._rig.time(index, launches)
        shape, flight = self._rig.shape, self._rig.station.flight
        compiling_s = 0 if self._launch else _COMPILE_DEADLINE_S
        flight.enter(Phase.REFERENCE, reference_deadline_s(shape) + compiling_s)
        try:
            self._launch = self._launch or _launcher(shape, self._clock.device)
            # The timer may ask for a sample again, but never twice in a row.
            measure = partial(self._clock.time, self._launch, launches)
            time_us = measure() or measure()
        except DeviceError:
            raise
        except (Exception, SystemExit) as error:
            self.failure = f"aiter raised {type(error).__name__}: {error}".partition("\n")[0]
            return None
        return time_us if time_us > 0 else None


@cache
def _entry_point() -> Any:
    """The function, or what importing it raised: a second try would only take as long."""
    for name in _AITER_VARIABLES:
        os.environ.pop(name, None)
    try:
        return import_module("aiter.tuned_gemm").tgemm.mm
    except (Exception, SystemExit) as error:
        return error


def _launcher(shape: Shape, device: str) -> Launch:
    """Inputs rotate, as ours do. Outputs are aiter's to allocate, which can only favour it."""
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
    for _, copy in copies if shape.preshuffled else ():
        vars(copy)["is_shuffled"] = True
    ring = cycle(copies)

    def launch() -> None:
        multiply(*next(ring), **options)

    return launch
