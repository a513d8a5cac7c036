"""The routes on which experts are timed, held against a long simulation of a server's."""

import random
from collections import Counter
from itertools import pairwise
from statistics import mean

from gemmtune.backends.vllm.timed_routes import count_timed_routes, timed_routes
from gemmtune.gemm import RoutedExperts

MIXTRAL = RoutedExperts(8, 2, 8)


def tiles_of(routes, rows):
    return sum(-(-slots // rows) for slots in Counter(routes).values())


def simulated_routes(tokens, is_skewed, rng):
    chances = [1 / rank if is_skewed else 1 for rank in range(1, MIXTRAL.total + 1)]
    routes = []
    for _ in range(tokens):
        chosen = set()
        while len(chosen) < MIXTRAL.chosen:
            chosen.update(rng.choices(range(MIXTRAL.total), chances))
        routes += chosen
    return routes


def test_few_experts_get_nearly_the_work_that_they_have_in_the_long_run():
    """At these sizes an expert's tokens just fit a tile or just do not, as the draw falls."""
    rng, errors = random.Random(0), []
    for rows in 16, 32, 64:
        for tokens in range(3 * rows, 4 * rows, rows // 4):
            drawn = (simulated_routes(tokens, each % 2, rng) for each in range(400))
            long_run = mean(tiles_of(each, rows) for each in drawn)
            timed = timed_routes(MIXTRAL, tokens, "cpu")
            errors.append(
                mean(tiles_of(each.flatten().tolist(), rows) for each in timed) / long_run
            )
    assert mean(abs(each - 1) for each in errors) < 0.02


def test_no_call_reads_the_weights_that_the_last_one_left_in_the_cache():
    experts = RoutedExperts(count=32, chosen=8, total=64)
    timed = [each.flatten().tolist() for each in timed_routes(experts, 1, "cpu")]
    assert len(timed) == count_timed_routes(experts, 1) > 2
    assert all(len(set(each)) == experts.chosen for each in timed)
    own = [{expert for expert in each if expert < experts.count} for each in timed]
    assert 3 < mean(map(len, own)) < 5, "half of the experts are on this GPU"
    assert all(first.isdisjoint(second) for first, second in pairwise(own))
