"""The job that checks and audits the library's defaults, and chooses nothing."""

from contextlib import closing
from dataclasses import dataclass

from gemmtune.gemm import SolutionId
from gemmtune.ipc.messages import Survived
from gemmtune.journal.records import DefaultChecked, Failed
from gemmtune.layers import token_count
from gemmtune.sizes import Runs, Sizes
from gemmtune.worker.audit import sizes_to_check
from gemmtune.worker.checker import Checker
from gemmtune.worker.jobs.job import GoalJob
from gemmtune.worker.launcher import Launcher


@dataclass(frozen=True)
class CheckDefaults(GoalJob):
    """Checks the default at the shape, or at each of many token counts of its layer."""

    sizes: Sizes | None = None

    def outcome(self, launcher: Launcher) -> Survived | Failed:
        if self.sizes is None:
            return self._check_shape(launcher)
        return self._check_sizes(self.sizes, launcher)

    def _check_shape(self, launcher: Launcher) -> Survived | Failed:
        checker, tokens = Checker(launcher, self.audit), token_count(self.shape)
        if (default := checker.default) is None:
            return Failed(self.shape, "the library has no default for it")
        passed = checker.is_safe(default, launcher.gemm.suggested)
        passed = passed and launcher.time(default, 1) is not None
        if not _report(launcher, default, ((tokens, tokens),), passed, checker):
            return Failed(self.shape, "its default cannot be used")
        return Survived(launcher.launches, launcher.solution(default) if passed else None)

    def _check_sizes(self, wanted: Sizes, launcher: Launcher) -> Survived | Failed:
        """Gives each default the whole audit at its largest size, and the core at a few more."""
        unchecked = Sizes()
        for default, sizes in launcher.sizes_by_default(wanted).items():
            if default is None or not self._check_default_at(sizes, default, launcher):
                unchecked |= Sizes.of(sizes)
        if unchecked:
            return Failed(self.shape, f"the library has no default that runs at {unchecked}")
        return Survived(launcher.launches)

    def _check_default_at(self, sizes: list[int], default: SolutionId, launcher: Launcher) -> bool:
        needs_bytes = dict.fromkeys(sizes, 0) | launcher.workspaces_bytes(default, sizes)
        largest, *others = sizes_to_check(needs_bytes)
        with closing(launcher.open_at(largest)) as at:
            checker = Checker(at, self.audit)
            passed = checker.is_safe(default, at.gemm.suggested)
        for m in others:
            with closing(launcher.open_at(m)) as at:
                passed = passed and Checker(at, self.audit).is_safe_at_edge(default)
        return _report(launcher, default, Sizes.of(sizes).runs, passed, checker)


def _report(
    launcher: Launcher, default: SolutionId, runs: Runs, passed: bool, checker: Checker
) -> bool:
    """Sends the result if the default has passed or has a verdict, and says whether it did."""
    launcher.note_skipped([default])
    if not passed and launcher.verdict_against(default) is None:
        return False
    solution = launcher.solution(default)
    launcher.worker.link.send(
        DefaultChecked(launcher.shape, solution, runs, passed, checker.audit_left_out)
    )
    return True
