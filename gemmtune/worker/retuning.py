"""A shape's second turn, after kernels that it had to skip have been released.

Most of them are far from the front, and on a faulty machine a whole search brings new faults.
"""

import math
from dataclasses import replace

from gemmtune.gemm import kernel_id
from gemmtune.ipc.messages import Tune
from gemmtune.journal.records import Failed, Tuned
from gemmtune.search.explore import LEADERS
from gemmtune.search.screen import Screen
from gemmtune.worker.clock_meters import rested_meter
from gemmtune.worker.launcher import Launcher
from gemmtune.worker.tuning import tune_shape

_CONTENDER_MARGIN = 1.05
_LEADERS_KEPT = 12


def retune_after_release(job: Tune, earlier: Tuned, launcher: Launcher) -> Tuned | Failed:
    skipped = set(earlier.search.quarantined)
    theirs = [i for i in launcher.gemm.space if kernel_id(launcher.solution(i).kernel) in skipped]
    launcher.note_quarantined(theirs)
    if not _may_change(earlier, list(filter(launcher.may_run, theirs)), launcher):
        still = tuple(sorted(launcher.job_state.skipped))
        return replace(earlier, search=replace(earlier.search, quarantined=still))
    front = replace(earlier.search, leaders=earlier.search.leaders[:_LEADERS_KEPT])
    outcome = tune_shape(replace(job, earlier=replace(earlier, search=front)), launcher)
    if isinstance(outcome, Failed):
        return outcome
    leaders = tuple(dict.fromkeys(outcome.search.leaders + earlier.search.leaders))[:LEADERS]
    return replace(outcome, search=replace(outcome.search, leaders=leaders))


def _may_change(earlier: Tuned, released: list[int], launcher: Launcher) -> bool:
    if not released:
        return False
    if earlier.default and earlier.default.solution.index in released:
        return True  # it has yet to be audited and timed
    slowest = max(earlier.picks, key=lambda pick: pick.time_us)
    screen = Screen(rested_meter(launcher), {})
    if (to_beat_us := screen.screen_solution(slowest.solution.index)) is None:
        return True
    return any(
        (screen.screen_solution(i) or math.inf) < to_beat_us * _CONTENDER_MARGIN for i in released
    )
