"""This module has other tuners' methods, written out from their descriptions.

They get gap-free device timing, one process and no profiler, and pay for no checks.
"""

import math
from collections.abc import Callable, Iterable, Sequence

# Takes an index, a number of warm-ups and a number of timed runs; returns microseconds a run.
Run = Callable[[int, int, int], float | None]
# Takes a `Run`, the library's suggestions and all solutions; returns the index of its pick.
Method = Callable[[Run, Sequence[int], Iterable[int]], int]


def heuristic_list(run: Run, suggested: Sequence[int], space: Iterable[int]) -> int:
    """Times only the library's suggestions, as nvmath-python's autotune and AMD's QuickTune do."""
    return _fastest(run, suggested[:128], warmups=10, runs=50)[0]


def gradlib(run: Run, suggested: Sequence[int], space: Iterable[int]) -> int:
    """Times every solution briefly, and then the best 20 at length."""
    finalists = _fastest(run, space, warmups=5, runs=2)[:20]
    return _fastest(run, finalists, warmups=10, runs=50)[0]


def tunableop(run: Run, suggested: Sequence[int], space: Iterable[int]) -> int:
    """Times every solution in three steps, and drops it once it is far behind the best so far."""
    best, best_us = suggested[0], math.inf
    brief_best_us = math.inf  # short batches read higher than long ones, so they get their own
    for index in dict.fromkeys([suggested[0], *space]):
        if (time_us := run(index, 2, 3)) is None or time_us > 1.5 * brief_best_us:
            continue
        if (brief_us := run(index, 2, 10)) is None or brief_us > 1.15 * brief_best_us:
            continue
        time_us = run(index, 0, max(1, min(100, int(30_000 / brief_us))))
        if time_us is not None and time_us < best_us:
            best, best_us, brief_best_us = index, time_us, brief_us
    return best


def _fastest(run: Run, indices: Iterable[int], warmups: int, runs: int) -> list[int]:
    """Returns the solutions that run, the fastest first."""
    times_us = {i: time_us for i in indices if (time_us := run(i, warmups, runs)) is not None}
    return sorted(times_us, key=times_us.__getitem__)


FULL_SEARCHES = {"gradlib": gradlib, "TunableOp": tunableop}
