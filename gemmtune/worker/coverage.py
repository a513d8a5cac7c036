"""The way of one span of token counts through a worker: choose, check, report, a part at a time."""

from collections.abc import Iterator
from contextlib import closing
from itertools import groupby

from gemmtune.consumers.aiter.padding import CAPPED_M, padded_size, serves_all_larger
from gemmtune.consumers.entries import torch_workspace_bytes
from gemmtune.ipc.messages import Survived, Tune
from gemmtune.journal.records import Covered, Failed
from gemmtune.sizes import Sizes
from gemmtune.worker.audit import sizes_to_check
from gemmtune.worker.checker import Checker
from gemmtune.worker.launcher import Launcher
from gemmtune.worker.range_choice import Choice, RangeChooser, Serving
from gemmtune.worker.routed_support import RoutedSupport
from gemmtune.worker.torch_build import torch_build

_STEPS_A_PART = 8  # a fault costs the part in hand, and each part costs checks


def cover_span(job: Tune, launcher: Launcher) -> Survived | Failed:
    coverer = _Coverer(job, launcher)
    for part in parts_of(job.sizes):
        coverer.cover(part)
    if hopeless := coverer.chooser.hopeless:
        return Failed(job.shape, f"no safe solution is supported at {hopeless}")
    return Survived(launcher.worker.in_flight.position().launches)


def parts_of(sizes: Sizes) -> Iterator[Sizes]:
    steps = [list(step) for _, step in groupby(sizes, key=padded_size)]
    for start in range(0, len(steps), _STEPS_A_PART):
        part = steps[start : start + _STEPS_A_PART]
        yield sizes & Sizes.between(part[0][0], part[-1][-1])


class _Coverer:
    def __init__(self, job: Tune, launcher: Launcher) -> None:
        self._job, self._launcher, self._worker = job, launcher, launcher.worker
        # One solution serves all consumers, and torch gives the least workspace.
        self._limit_bytes = torch_workspace_bytes(torch_build(launcher))
        self.chooser = RangeChooser(job, launcher, self._limit_bytes)
        self._audited: set[int] = set()

    def cover(self, sizes: Sizes) -> None:
        """Each pass covers a size, or rules a solution out for one, so they come to an end."""
        while sizes := sizes - self.chooser.hopeless:
            for serving, choice in self.chooser.choose(sizes).items():
                passed = self._report_what_passes(serving, choice)
                self.chooser.ruled_out[serving.solution_id] |= choice.sizes - passed
                sizes -= passed

    def _report_what_passes(self, serving: Serving, choice: Choice) -> Sizes:
        solution_id, launcher = serving.solution_id, self._launcher
        needs_bytes = self._workspaces_bytes(solution_id, choice.sizes)
        sizes = Sizes.of(needs_bytes)
        if not sizes or not all(
            self._is_safe_at(solution_id, m) for m in sizes_to_check(needs_bytes)
        ):
            return Sizes()
        self._worker.link.send(
            Covered(
                *(self._job.shape, self._worker.device, launcher.solution(solution_id), sizes.runs),
                tuple(sorted(set(choice.timings), key=lambda timing: timing.m)),
                workspace_bytes=max(needs_bytes.values()),
                is_audited=self._job.audit,
                unsafe_default=serving.unsafe_default,
            )
        )
        return sizes

    def _workspaces_bytes(self, solution_id: int, sizes: Sizes) -> dict[int, int]:
        """At the sizes where the solution is supported within the limit."""
        supported = self._launcher.workspaces_bytes(solution_id, sizes)
        found = {m: each for m, each in supported.items() if each < self._limit_bytes}
        if CAPPED_M in found and serves_all_larger(self._job.shape, CAPPED_M):
            with closing(self._launcher.open_at(CAPPED_M)) as at:
                if not RoutedSupport(at).serves(solution_id):
                    del found[CAPPED_M]
        return found

    def _is_safe_at(self, solution_id: int, m: int) -> bool:
        """A solution's first size gets the whole audit, and the others its core."""
        with closing(self._launcher.open_at(m)) as at:
            checker = Checker(at, self._job.audit)
            if solution_id in self._audited:
                return checker.is_safe_at_edge(solution_id)
            if is_safe := checker.is_safe(solution_id, at.gemm.suggested):
                self._audited.add(solution_id)
            return is_safe
