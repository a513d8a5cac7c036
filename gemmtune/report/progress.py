"""This shows a run's progress, as a bar on a terminal and as plain lines anywhere else."""

import math
import sys
import time
from contextlib import suppress
from typing import NoReturn

from tqdm import tqdm

from gemmtune.gemm import Shape
from gemmtune.journal.codes import Effort
from gemmtune.journal.records import Failed, Tuned
from gemmtune.layers import LayerSizes
from gemmtune.supervisor.listener import Listener

_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} {unit}, {remaining} left{postfix}"


def _new_bar(unit: str, total: int, done: int) -> "tqdm[NoReturn]":
    return tqdm(
        total=total,
        initial=done,
        unit=unit,
        bar_format=_BAR_FORMAT,
        dynamic_ncols=True,
        smoothing=0,
        miniters=0,
        mininterval=0.2,
    )


def _is_quick(outcome: Tuned | Failed) -> bool:
    return isinstance(outcome, Tuned) and outcome.search.effort is Effort.QUICK


class Progress(Listener):
    """This listener prints to stderr how far a run has come, and the speed-up so far."""

    def __init__(self, is_verbose: bool = False) -> None:
        self._is_verbose = is_verbose
        self.has_begun = False
        self._bar: tqdm[NoReturn] | None = None
        self._sizes_bar: tqdm[NoReturn] | None = None
        self._total = self._done_before = 0
        self._began = 0.0
        self._log_speedups: dict[Shape, float] = {}
        self._log_speedup_sum = 0.0
        self._unshown: list[Tuned | Failed] = []
        self._ended: set[Shape] = set()  # under a budget, long before they are done
        self._has_quick_rows = False

    def notice(self, text: str) -> None:
        # A closed terminal or a full log must not end the run.
        with suppress(OSError):
            tqdm.write(text, file=sys.stderr)

    def begun(self, total: int, remaining: int) -> None:
        self.has_begun, self._began = True, time.monotonic()
        self._total, self._done_before = total, total - remaining
        if self._done_before:
            self.notice(f"Resuming: {self._done_before} of {total} shapes are already tuned.")
        if remaining and sys.stderr.isatty():
            self._bar = _new_bar("shapes", total, self._done_before)

    def finished(self, outcome: Tuned | Failed) -> None:
        self._unshown.append(outcome)
        self._ended.add(outcome.shape)
        if _is_quick(outcome):
            self._has_quick_rows = True
        if isinstance(outcome, Tuned) and outcome.speedup:
            self._log_speedup_sum -= self._log_speedups.get(outcome.shape, 0.0)
            self._log_speedups[outcome.shape] = math.log(outcome.speedup)
            self._log_speedup_sum += self._log_speedups[outcome.shape]

    def progressed(self, total: int, remaining: int, faults: int) -> None:
        self._total = total
        done = total - remaining
        with_row = min(total, self._done_before + len(self._ended))
        so_far = f"faults {faults}"
        if self._log_speedups:
            so_far += f", speed-up {math.exp(self._log_speedup_sum / len(self._log_speedups)):.2f}x"
        if self._bar is not None:
            self._bar.total = total
            postfix = f"{with_row} with a row, {so_far}" if self._has_quick_rows else so_far
            self._bar.set_postfix_str(postfix, refresh=False)
            self._bar.update(done - self._bar.n)
        for outcome in self._unshown:
            self._show(outcome, with_row if _is_quick(outcome) else done, so_far)
        self._unshown.clear()

    def covered(self, sizes: LayerSizes) -> None:
        if not sys.stderr.isatty() or self._is_verbose:
            self.notice(f"Covered {sizes}")

    def covering(self, total_sizes: int, remaining_sizes: int) -> None:
        """Moves the bar of token counts, which appears once that of the shapes is full."""
        done = total_sizes - remaining_sizes
        has_turn = self._bar is None or self._bar.n == self._total
        if self._sizes_bar is None and has_turn and remaining_sizes and sys.stderr.isatty():
            self.close()
            self._sizes_bar = _new_bar("token counts", total_sizes, done)
        if self._sizes_bar is not None:
            self._sizes_bar.total = total_sizes
            self._sizes_bar.update(done - self._sizes_bar.n)

    def close(self) -> None:
        for bar in (self._bar, self._sizes_bar):
            if bar is not None:
                bar.close()

    def _show(self, outcome: Tuned | Failed, count: int, so_far: str) -> None:
        """Prints a line for a shape that has ended. Beside a bar, only a failure needs one."""
        stage = "quick " if _is_quick(outcome) else ""
        place = f"[{stage}{count}/{self._total}]"
        if isinstance(outcome, Failed):
            self.notice(f"{place} {outcome.shape}: no row: {outcome.reason}")
        elif self._bar is None or self._is_verbose:
            gain = f" ({outcome.speedup:.2f}x)" if outcome.speedup else ""
            self.notice(
                f"{place} {outcome.shape}: {outcome.time_us:.2f} us{gain} "
                f"| {self._time_left(count)} left, {so_far}"
            )

    def _time_left(self, done: int) -> str:
        seconds_a_shape = (time.monotonic() - self._began) / max(1, done - self._done_before)
        return tqdm.format_interval(seconds_a_shape * (self._total - done))
