"""Chooses the search for a shape: a library's solutions are ready, and Triton's need compiling."""

from functools import partial
from random import Random

from gemmtune.backends.protocol import CompiledGemm
from gemmtune.gemm import SolutionId
from gemmtune.journal.codes import Effort
from gemmtune.search.climb import climb, screen_compiled
from gemmtune.search.explore import Hints, explore
from gemmtune.search.screen import Screen
from gemmtune.worker.launcher import Launcher

_COMPILED_CANDIDATES = 16  # of those that other shapes suggest


def start_compiling_first(launcher: Launcher, hints: Hints) -> None:
    """Has the default and a search's first solutions compiled side by side, if they need that."""
    if gemm := launcher.compiled:
        first = [*launcher.gemm.suggested, *_first_solutions(gemm, hints)]
        launcher.start_compiling(first, [launcher.tokens])


def explore_shape(launcher: Launcher, screen: Screen, hints: Hints, effort: Effort) -> None:
    """Screens as many of the launcher's solutions as the effort asks for."""
    if (gemm := launcher.compiled) is None:
        rng = Random(str(launcher.shape))  # exploring again draws the same sample
        explore(screen, launcher.gemm.space, hints, effort, rng)
        return
    start_compiling = partial(launcher.start_compiling, sizes=[launcher.tokens])
    screen_compiled(screen, _first_solutions(gemm, hints), start_compiling)
    if effort is Effort.EXHAUSTIVE:
        screen_compiled(screen, gemm.all_worth_trying(), start_compiling)
    elif effort is Effort.FULL:
        climb(screen, gemm.neighbours, gemm.regroupings, start_compiling)


def _first_solutions(gemm: CompiledGemm, hints: Hints) -> list[SolutionId]:
    return [*hints.candidates[:_COMPILED_CANDIDATES], *gemm.starting_points()]
