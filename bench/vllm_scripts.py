"""This module says what vLLM's own tuning scripts try on NVIDIA, and estimates how long they take.

The scripts compile each setting in the process that times it, one after another. We do the same
with a sample of their settings. Their warm-up launches, and their work around the kernels, are left
out, so the estimate errs low.
"""

import os
import random
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import product
from typing import Any
from unittest.mock import patch

from gemmtune.backends.protocol import RefusedLaunchError
from gemmtune.gemm import Placement, Shape
from gemmtune.vllm_kernels import USUAL_KEYS, launch_settings_of, solution_id_of

SAMPLED_SETTINGS = 10
_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
_M_TILES, _N_TILES = (16, 32, 64, 128, 256), (32, 64, 128, 256)
_GROUPS, _WARPS, _STAGES = (1, 16, 32, 64), (4, 8), (2, 3, 4, 5)


def settings_of_script(call: Shape) -> list[str]:
    k_tiles = (64, 128, 256) if call.experts else (64, 128)
    values = product(_M_TILES, _N_TILES, k_tiles, _GROUPS, _WARPS, _STAGES)
    return [solution_id_of(dict(zip(USUAL_KEYS, each, strict=True))) for each in values]


def estimate_seconds(calls: list[Shape], up_to: int, opened: Callable[[Shape], Any]) -> float:
    """Returns the script's time for these layers. This process must have compiled nothing yet."""
    settings = settings_of_script(calls[0])
    sample, seconds = _sample_of(settings), 0.0
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, TRITON_CACHE_DIR=cache):
        for call, tokens in product(calls, (each for each in _SIZES if each <= up_to)):
            with closing(opened(call.with_m(tokens))) as gemm:
                gemm.arrange(Placement.ROTATING, sample[0])
                if not seconds:  # what Triton does once must not be multiplied with the sample
                    _time_as_script(gemm, call, gemm.default_at(tokens))
                began = time.perf_counter()
                for solution_id in sample:
                    _time_as_script(gemm, call, solution_id)
                seconds += time.perf_counter() - began
    return seconds * len(settings) / len(sample)


def _sample_of(settings: list[str]) -> list[str]:
    """Spreads the sample evenly from small tiles to large ones, which compile far more slowly."""

    def sums_a_warp(solution_id: str) -> int:
        its = launch_settings_of(solution_id)
        return its["BLOCK_SIZE_M"] * its["BLOCK_SIZE_N"] // its["num_warps"]

    ordered = sorted(random.Random(0).sample(settings, len(settings)), key=sums_a_warp)
    step = len(ordered) // SAMPLED_SETTINGS
    return ordered[step // 2 :: step]


def _time_as_script(gemm: Any, call: Shape, solution_id: str) -> None:
    with suppress(RefusedLaunchError):
        if call.experts:
            gemm.start_busy_timing(solution_id, 10, 13)  # about 13 + 7 replays of 10 calls
        else:
            gemm.start_timing(solution_id, 10)
        gemm.finish_timing()
