"""The search among compiled kernels, on made-up times over the real space of settings."""

import math
import random
from functools import partial

import pytest

from bench.replay import ReplayMeter
from gemmtune.backends.vllm.space import Space, Target
from gemmtune.search.climb import climb, screen_compiled
from gemmtune.search.screen import Screen
from gemmtune.vllm_kernels import launch_settings_of
from tests.backends.vllm.calls import block_fp8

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


@pytest.mark.parametrize("target", TARGETS, ids=lambda each: each.backend)
def test_it_finds_the_best_and_compiles_a_small_part_of_the_space(target):
    space, rng = Space.of(SHAPE, target), random.Random(0)
    for _ in range(4):
        times_us, compiled = made_up_times_us(space, rng), []
        screen = Screen(ReplayMeter(times_us, 0, {}), {})
        screen_compiled(screen, space.starting_points(SHAPE), compiled.extend)
        nearby = (partial(each, shape=SHAPE) for each in (space.neighbours, space.regroupings))
        climb(screen, *nearby, compiled.extend)

        assert times_us[next(screen.admitted())] == min(times_us.values())
        assert set(compiled) >= screen.times_us.keys()
        assert len(set(compiled)) < len(times_us) / 8
