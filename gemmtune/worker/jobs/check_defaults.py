"""The job that checks and audits the library's defaults, and chooses nothing."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from gemmtune.gemm import SolutionId
from gemmtune.ipc.messages import Survived
from gemmtune.journal.records import DefaultChecked, Failed
from gemmtune.proofs import SolutionAtSizes
from gemmtune.sizes import Runs, Sizes, describe_runs, smallest_odd
from gemmtune.worker.checker import Checker
from gemmtune.worker.jobs.job import GoalJob
from gemmtune.worker.launcher import Launcher
from gemmtune.worker.prover import Prover

_PARTS, _LEAST_PART_SIZES = 8, 128  # each default's proof is set up anew in each part


@dataclass(frozen=True)
class CheckDefaults(GoalJob):
    """Checks the default at the shape, or at each of many token counts of its layer."""

    sizes: Sizes | None = None
    recorded: tuple[SolutionId, ...] = ()  # what logs say has run at the shape
    audited: frozenset[SolutionId] = frozenset()  # by earlier jobs in this layer

    def has_solutions(self, launcher: Launcher) -> bool:
        return super().has_solutions(launcher) or launcher.has_default_among(self.sizes or ())

    def outcome(self, launcher: Launcher) -> Survived | Failed:
        if self.sizes is None:
            return self._check_shape(launcher)
        with closing(Prover(launcher, self.audit)) as prover:
            unchecked = _SizesCheck(self, launcher, prover).run(self.sizes)
        if unchecked:
            where = describe_runs(unchecked.runs, launcher.layer.dimension)
            return Failed(self.shape, f"the library has no default that runs at {where}")
        return Survived(launcher.launches)

    def _check_shape(self, launcher: Launcher) -> Survived | Failed:
        checker = Checker(launcher, self.audit, is_for_entry=False)
        if (default := checker.default) is None:
            return Failed(self.shape, "the library has no default for it")
        runs, suggested = ((launcher.tokens, launcher.tokens),), launcher.gemm.suggested
        passed = checker.is_safe(default, suggested) and launcher.time(default, 1) is not None
        # Before the default's report, which ends the goal.
        for recorded in self.recorded:
            # A log of another build has other indices.
            if recorded != default and launcher.is_supported(recorded):
                is_safe = checker.is_safe(recorded, suggested)
                _report(launcher, recorded, runs, is_safe, checker.audit_left_out, is_recorded=True)
        if not _report(launcher, default, runs, passed, checker.audit_left_out):
            return Failed(self.shape, "its default cannot be used")
        return Survived(launcher.launches, launcher.solution(default) if passed else None)


class _SizesCheck:
    """Gives each default the whole audit at one size, and runs it at all of its sizes.

    Asking the library for a default can take as long as running it. So the sizes go in parts, and
    the next part's defaults are asked for while the device runs those of this one.
    """

    def __init__(self, job: CheckDefaults, launcher: Launcher, prover: Prover) -> None:
        self._launcher, self._prover, self._audit = launcher, prover, job.audit
        self._audited = set(job.audited)
        self._unasked: Iterator[int] = iter(())

    def run(self, wanted: Sizes) -> Sizes:
        """Returns the sizes at which no default has passed or has a verdict."""
        unchecked, all_sizes = wanted, list(wanted)
        length = max(_LEAST_PART_SIZES, math.ceil(len(all_sizes) / _PARTS))
        for start in range(0, len(all_sizes), length):
            part = all_sizes[start : start + length]
            self._unasked = iter(all_sizes[start + length : start + 2 * length])
            for default, sizes in self._launcher.sizes_by_default(part).items():
                if default is not None:
                    unchecked -= self._check_default_at(sizes, default)
        return unchecked

    def _ask_for_next_default(self) -> None:
        if (tokens := next(self._unasked, None)) is not None:
            self._launcher.ask_for_default_ahead(tokens)

    def _check_default_at(self, sizes: list[int], default: SolutionId) -> Sizes:
        """Returns those of the sizes at which the default has passed, or has a verdict."""
        launcher, is_safe, left_out = self._launcher, True, None
        if default not in self._audited:
            with closing(launcher.open_at(smallest_odd(sizes))) as at:
                checker = Checker(at, self._audit, is_for_entry=False)
                is_safe = checker.is_safe(default, at.gemm.suggested)
                left_out = checker.audit_left_out
        solution, runs = launcher.solution(default), Sizes.of(sizes).runs
        passed: Runs = ()
        # A kernel that only hangs from some size on is still run below that.
        if is_safe or launcher.verdict_against(default):
            wanted = SolutionAtSizes(launcher.layer, solution, runs)
            passed = self._prover.prove(wanted, meanwhile=self._ask_for_next_default)
        checked = Sizes()
        if passed and _report(launcher, default, passed, True, left_out):
            checked = Sizes.of_runs(passed)
            self._audited.add(default)
        others = Sizes.of(sizes) - checked
        if others and _report(launcher, default, others.runs, False, left_out):
            checked |= others
        return checked


def _report(
    launcher: Launcher,
    solution_id: SolutionId,
    runs: Runs,
    passed: bool,
    audit_left_out: str | None,
    is_recorded: bool = False,
) -> bool:
    """Sends the result if the solution has passed or has a verdict, and says whether it did."""
    launcher.note_skipped([solution_id])
    if not passed and launcher.verdict_against(solution_id) is None:
        return False
    solution = launcher.solution(solution_id)
    launcher.worker.link.send(
        DefaultChecked(launcher.shape, solution, runs, passed, audit_left_out, is_recorded)
    )
    return True
