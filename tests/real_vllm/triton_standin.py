"""Gives Triton faults, and with no GPU one of AMD's to compile for and a way to launch.

$TRITON_STANDIN holds the fields of `Options` as JSON. With `interprets`, a checked launch runs
vLLM's real kernel in Triton's interpreter, on the very memory that gemmtune has placed. A timed
launch computes nothing, and takes the time of `model_time_us`, which is no real GPU's.
"""

import ctypes
import gc
import json
import math
import os
import re
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from gemmtune.vllm_kernels import TILE_KEYS, solution_id_of

VARIABLE = "TRITON_STANDIN"
SHARED_BYTES = {"gfx942": 64 << 10, "gfx950": 160 << 10}
_FILL_BYTES_PER_US, _LONGEST_US = 600_000, 400  # the stand-in's rate of filling memory
_OPTIONS_OF_TRITON = ("num_warps", "num_stages", "waves_per_eu", "matrix_instr_nonkdim", "kpack")


@dataclass(frozen=True)
class Fault:
    """It is `wrong`, or with no GPU also `overread`, in the solutions whose id matches."""

    kind: str
    pattern: str
    tokens: int | None = None  # only at so many


@dataclass(frozen=True)
class Options:
    arch: str = "gfx942"
    interprets: bool = False
    faults: list[Fault] = field(default_factory=list)
    log: str | None = None  # gets a line for each checked launch: kernel, N, tokens and solution

    def environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}


def model_time_us(settings: dict, tokens: int) -> float:
    """The best tile has 64 columns and as many rows as there are tokens. No two settings tie."""
    best = {TILE_KEYS[0]: min(128, max(16, 1 << (tokens - 1).bit_length())), TILE_KEYS[1]: 64}
    best |= {TILE_KEYS[2]: 128, "num_warps": 4}
    steps = sum(abs(math.log2(settings.get(key, 4) / value)) for key, value in best.items())
    plain = {"GROUP_SIZE_M": 1, "kpack": 1, "matrix_instr_nonkdim": 16, "waves_per_eu": 0}
    extras = sum(settings.get(key) != value for key, value in plain.items())
    return min(_LONGEST_US, 30 * (1 + 0.25 * steps + 0.05 * extras))


def install(has_gpu: bool) -> None:
    given = json.loads(os.environ.get(VARIABLE, "{}"))
    options = Options(**given | {"faults": [Fault(**each) for each in given.get("faults", ())]})
    if not has_gpu:
        _stand_in_for_gpu(options)
    elif options.faults:
        _add_faults_on_gpu(options)


class _Launch:
    def __init__(self, kernel, given, named, options):
        arguments = dict(zip(kernel.arg_names, given, strict=False))
        self.activations, self.output = given[0], arguments.get("C", arguments.get("c_ptr"))
        keys = (*TILE_KEYS, "GROUP_SIZE_M", *_OPTIONS_OF_TRITON)
        self.settings = {key: named[key] for key in keys if key in named}
        self.tokens, self.solution_id = len(self.output), solution_id_of(self.settings)
        self.faults = {
            each.kind
            for each in options.faults
            if re.search(each.pattern, self.solution_id) and each.tokens in (None, self.tokens)
        }


def _add_faults_on_gpu(options: Options) -> None:
    from triton.runtime.jit import JITFunction

    real_run = JITFunction.run

    def run(kernel, *given, grid, warmup, **named):
        launch = _Launch(kernel, given, named, options)
        binary = real_run(kernel, *given, grid=grid, warmup=warmup, **named)
        if "wrong" in launch.faults and not warmup:
            launch.output[-1, ..., -1] += 3
        return binary

    JITFunction.run = run


def _stand_in_for_gpu(options: Options) -> None:
    os.environ["TRITON_INTERPRET"] = str(int(options.interprets))  # Triton reads it on import
    import triton
    from triton.backends.compiler import GPUTarget

    properties = {"max_shared_mem": SHARED_BYTES[options.arch]}
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("hip", options.arch, 64),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        utils=SimpleNamespace(get_device_properties=lambda device: properties),
    )
    triton.runtime.driver.set_active(driver)
    if options.interprets:
        _launch_on_standin(options)


def _launch_on_standin(options: Options) -> None:
    from triton.runtime.interpreter import InterpretedFunction

    interpret = InterpretedFunction.run

    def run(kernel, *given, grid, warmup, **named):
        if warmup:
            return
        launch = _Launch(kernel, given, named, options)
        activations, output, faults = launch.activations, launch.output, launch.faults
        stream, scratch = _stream_and_scratch()
        stream.fill(
            scratch,
            0,
            int(model_time_us(launch.settings, launch.tokens) * _FILL_BYTES_PER_US) & ~4095,
        )
        if ctypes.string_at(output.data_ptr(), 2) != b"\xff\xff":
            return  # a checked launch gets an output full of NaN
        if "overread" in faults:
            ctypes.string_at(activations.data_ptr() + activations.nbytes + 16, 1)
        interpret(kernel, *given, grid=grid, warmup=False, **named)
        if "wrong" in faults:
            output[-1, ..., -1] += 3
        if options.log:
            with Path(options.log).open("a") as log:
                print(
                    kernel.__name__, output.shape[-1], launch.tokens, launch.solution_id, file=log
                )

    InterpretedFunction.run = run


@cache
def _stream_and_scratch():
    """Torch has no current stream on the host, so this finds the worker's only one."""
    from gemmtune.backends.gpu.runtime import Stream

    (stream,) = (each for each in gc.get_objects() if type(each) is Stream)
    return stream, stream.allocate(_LONGEST_US * _FILL_BYTES_PER_US)
