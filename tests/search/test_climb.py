"""The search among compiled kernels, on made-up and recorded times over the real space."""

import math
import random
from functools import partial

import pytest

from bench.replay import ReplayMeter
from bench.results_file import records_by_kind
from gemmtune.backends.vllm.space import Space, Target
from gemmtune.gemm import DType, RoutedExperts, Shape
from gemmtune.search.climb import climb, screen_compiled
from gemmtune.search.screen import Screen, contenders
from gemmtune.vllm_kernels import launch_settings_of
from tests.backends.vllm.calls import block_fp8
from tests.support import REPOSITORY

SHAPE = block_fp8(512, 4096, 4096)
TARGETS = Target("hip", "gfx942", 64, 64 << 10), Target("cuda", 90, 32, 227 << 10)


def made_up_times_us(space, rng):
    """Each step from one best solution costs something, and the tile's area most."""
    solutions = {each: launch_settings_of(each) for each in space.all_for(SHAPE)}
    best = rng.choice(list(solutions.values()))
    costs = {key: rng.uniform(0.03, 0.15) for key in best}

    def time_us(settings):
        steps = {
            k: space.values[k].index(v) - space.values[k].index(best[k])
            for k, v in settings.items()
        }
        area = abs(steps["BLOCK_SIZE_M"] + steps["BLOCK_SIZE_N"])
        return 200 * math.exp(0.2 * area + sum(costs[k] * abs(n) for k, n in steps.items()))

    return {each: time_us(settings) for each, settings in solutions.items()}


def search(space, shape, times_us, seed=0):
    """Returns the screen after a search with no hints, and all that was sent to the compiler."""
    compiled = []

    def require_compiled(solution_id, time_us):
        assert solution_id in compiled, "each is sent to the compiler ahead of its timing"

    screen = Screen(ReplayMeter(times_us, seed, {}), {}, require_compiled)
    screen_compiled(screen, space.starting_points(shape), compiled.extend)
    nearby = (partial(each, shape=shape) for each in (space.neighbours, space.regroupings))
    climb(screen, *nearby, compiled.extend)
    return screen, compiled


@pytest.mark.parametrize("target", TARGETS, ids=lambda each: each.backend)
def test_it_finds_the_best_and_compiles_a_small_part_of_the_space(target):
    space, rng = Space.of(SHAPE, target), random.Random(0)
    for _ in range(4):
        times_us = made_up_times_us(space, rng)
        screen, compiled = search(space, SHAPE, times_us)

        assert times_us[next(screen.admitted())] == min(times_us.values())
        assert set(compiled) >= screen.times_us.keys()
        assert len(set(compiled)) < len(times_us) / 8


RECORDED_CALLS = {
    "qwen32b_fp8_full_search": block_fp8(1, 1280, 5120, DType.FP8),
    "qwen30b_a3b": Shape(1, 768, 2048, DType.BF16, DType.BF16, experts=RoutedExperts(128, 8, 128)),
}


@pytest.mark.parametrize("tokens", [64, 2048])
@pytest.mark.parametrize("name", RECORDED_CALLS)
def test_it_times_one_within_two_per_cent_of_a_full_search_on_an_h200(name, tokens):
    """The record has only vLLM's settings, so all others count as unable to run."""
    shape = RECORDED_CALLS[name].with_m(tokens)
    records = records_by_kind(REPOSITORY / f"bench/results/h200_triton_{name}.jsonl")
    (times_us,) = (r["rough_us"] for r in records["full search"] if r["shape"] == str(shape))
    for seed in range(3):
        screen, _ = search(Space.of(shape, TARGETS[1]), shape, times_us, seed)
        finalists = contenders(screen.times_us, lambda each: True)

        assert min(map(times_us.get, finalists)) < min(times_us.values()) * 1.02
        assert len(screen.times_us) < len(times_us) / 8
