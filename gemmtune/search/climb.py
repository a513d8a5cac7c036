"""This module searches solutions that must each be compiled, and so cannot all be timed.

It times a few, and then the neighbours of the fastest, for as long as that gains something.
Last it tries the other groups of the fastest.
"""

from collections.abc import Callable, Iterable, Sequence

from gemmtune.gemm import SolutionId
from gemmtune.search.screen import Screen

_LEADERS_A_ROUND = 2  # more than one, since the fastest may sit on a lesser peak
_REGROUPED_LEADERS = 3
_FARTHEST_LEADER = 1.3  # times the best; from further behind, one step seldom leads to the top
_LEAST_GAIN = 0.01  # a round that gains less counts as idle
_IDLE_ROUNDS = 2
_MOST_TIMED = 400  # also bounds the climbs that follow when leaders are found to be wrong

Nearby = Callable[[SolutionId], Iterable[SolutionId]]
StartCompiling = Callable[[Sequence[SolutionId]], None]


def screen_compiled(
    screen: Screen, solution_ids: Iterable[SolutionId], start_compiling: StartCompiling
) -> None:
    """Screens the solutions that have no time yet, each while the later ones compile."""
    untimed = [each for each in dict.fromkeys(solution_ids) if each not in screen.times_us]
    start_compiling(untimed)
    for solution_id in untimed:
        screen.screen_solution(solution_id)


def climb(
    screen: Screen, neighbours: Nearby, regroupings: Nearby, start_compiling: StartCompiling
) -> None:
    """Goes on from the solutions that have been screened."""
    tried = set(screen.times_us)

    def untried_around_leaders(nearby: Nearby, count: int) -> list[SolutionId]:
        """Passes over a leader whose surroundings are those of a faster one."""
        found: dict[SolutionId, None] = {}
        for leader in screen.admitted():
            if count == 0 or screen.times_us[leader] > screen.best_us * _FARTHEST_LEADER:
                break
            if new := [each for each in nearby(leader) if each not in tried and each not in found]:
                found |= dict.fromkeys(new)
                count -= 1
        return list(found)

    idle_rounds = 0
    while idle_rounds < _IDLE_ROUNDS and len(screen.times_us) < _MOST_TIMED:
        before_us = screen.best_us
        near = untried_around_leaders(neighbours, _LEADERS_A_ROUND)
        # Most rounds gain nothing, so what would then follow is compiled in the same wait.
        leaders_left = _LEADERS_A_ROUND * (_IDLE_ROUNDS - idle_rounds)
        start_compiling(untried_around_leaders(neighbours, leaders_left))
        start_compiling(untried_around_leaders(regroupings, _REGROUPED_LEADERS))
        tried.update(near)
        screen_compiled(screen, near, start_compiling)
        idle_rounds = 0 if screen.best_us < before_us * (1 - _LEAST_GAIN) else idle_rounds + 1
    regrouped = untried_around_leaders(regroupings, _REGROUPED_LEADERS)
    screen_compiled(screen, regrouped, start_compiling)
