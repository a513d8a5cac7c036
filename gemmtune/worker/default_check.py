"""Checks and audits the library's default, at one shape or at each size of a span."""

from contextlib import closing

from gemmtune.ipc.messages import Survived, Tune
from gemmtune.journal.records import AuditSummary, DefaultChecked, Failed, Pick, Tuned
from gemmtune.sizes import Runs, Sizes
from gemmtune.worker.audit import sizes_to_check
from gemmtune.worker.checker import Checker
from gemmtune.worker.launcher import Launcher


def check_default(job: Tune, launcher: Launcher) -> Tuned | Failed:
    checker, m = Checker(launcher, job.audit), job.shape.m
    if (default := checker.default) is None:
        return Failed(job.shape, "the library has no default for it")
    is_safe = checker.is_safe(default, launcher.gemm.suggested)
    time_us = launcher.time(default, 1) if is_safe else None
    if not _report(launcher, default, ((m, m),), time_us is not None, checker) or time_us is None:
        return Failed(job.shape, "its default cannot be used")
    audit = AuditSummary(job.audit, checker.audit_left_out)
    return Tuned(
        job.shape, launcher.worker.device, Pick(launcher.solution(default), time_us), audit=audit
    )


def check_defaults(job: Tune, launcher: Launcher) -> Survived | Failed:
    """Each distinct one gets the whole audit at its largest size, and the core at a few more."""
    by_default = launcher.sizes_by_default(job.sizes)
    unchecked = Sizes.of(by_default.pop(None, ()))
    for default, sizes in by_default.items():
        assert default is not None
        needs_bytes = dict.fromkeys(sizes, 0) | launcher.workspaces_bytes(default, sizes)
        largest, *others = sizes_to_check(needs_bytes)
        with closing(launcher.open_at(largest)) as at:
            checker = Checker(at, job.audit)
            is_safe = checker.is_safe(default, at.gemm.suggested)
        for m in others:
            with closing(launcher.open_at(m)) as at:
                is_safe = is_safe and Checker(at, job.audit).is_safe_at_edge(default)
        if not _report(launcher, default, Sizes.of(sizes).runs, is_safe, checker):
            unchecked |= Sizes.of(sizes)
    if unchecked:
        return Failed(job.shape, f"the library has no default that runs at {unchecked}")
    return Survived(launcher.worker.in_flight.position().launches)


def _report(launcher: Launcher, default: int, sizes: Runs, passed: bool, checker: Checker) -> bool:
    """Whether there is a verdict."""
    launcher.note_quarantined([default])
    if not (passed or launcher.is_quarantined(default) or default in launcher.rejected):
        return False
    solution = launcher.solution(default)
    launcher.worker.link.send(
        DefaultChecked(launcher.shape, solution, sizes, passed, checker.audit_left_out)
    )
    return True
