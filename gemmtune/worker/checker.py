"""Decides whether a solution is right and safe for one shape, and remembers the answer."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

from gemmtune.backends.protocol import RefusedLaunchError
from gemmtune.gemm import kernel_id
from gemmtune.ipc.messages import ExitReport
from gemmtune.journal.records import Cause
from gemmtune.worker.audit import Audit
from gemmtune.worker.fault_jobs import right_solutions
from gemmtune.worker.launcher import Launcher

# After so many fresh workers at one shape, wrong kernels are common there, and a worker is dear.
_REJECTIONS_IN_FRESH_WORKERS = 3


class Checker:
    def __init__(self, launcher: Launcher, audit: bool) -> None:
        self._launcher, self._link = launcher, launcher.worker.link
        self.default = next(iter(launcher.gemm.suggested), None)
        self._passed: set[tuple[str, int]] = set()
        self._audit = Audit(launcher)
        self._why_no_audit = launcher.worker.backend.why_no_audit if audit else "it was turned off"
        self._right: list[int] = []
        self.audit_s = 0.0

    @property
    def audit_left_out(self) -> str | None:
        return f"all, because {self._why_no_audit}" if self._why_no_audit else self._audit.left_out

    def check_default(self) -> None:
        """Before any other kernel has run, so that none can have spoiled it."""
        if self.default is not None:
            self._is_right(self.default)

    def safe_default(self, others: Iterable[int]) -> int | None:
        return (
            self.default
            if self.default is not None and self.is_safe(self.default, others)
            else None
        )

    def is_safe(self, solution_id: int, others: Iterable[int]) -> bool:
        """Right in every placement. A control follows: the default, or else one of `others`."""
        if not self._is_right(solution_id):
            return False
        if self._why_no_audit or ("placements", solution_id) in self._passed:
            return True
        if not self._audited("placements", solution_id, self._audit.placement_flaw):
            return False
        kernel = self._launcher.solution(solution_id).kernel
        for control in (self.default, *others):
            if (
                control is not None
                and self._launcher.may_run(control)
                and self._launcher.solution(control).kernel != kernel
            ):
                self._passed.discard(("control", control))
                self._audited("control", control, self._launcher.flaw)
                break
        return True

    def is_safe_at_edge(self, solution_id: int) -> bool:
        """For a solution that `is_safe` at another size of the layer."""
        if self._why_no_audit:
            return self._is_right(solution_id)
        return self._audited(
            "edge", solution_id, partial(self._audit.edge_flaw, launcher=self._launcher)
        )

    def serves_routed_sizes(self, solution_id: int) -> bool:
        return bool(self._why_no_audit) or self._audited(
            "routed", solution_id, self._audit.routed_flaw
        )

    def slower_at(self, solution_id: int, typical_us: float) -> dict[int, float]:
        if self._why_no_audit:
            return {}
        began = time.monotonic()
        ratios = self._audit.slower_at(solution_id, typical_us)
        self.audit_s += time.monotonic() - began
        return ratios

    def _is_process_sound(self) -> bool:
        """Two kernels are still right. One is not enough, since a spoiler is right itself."""
        self._right = list(islice(right_solutions(self._launcher, self._right), 2))
        return len(self._right) == 2

    def _is_right(self, solution_id: int) -> bool:
        return self._passes("plain", solution_id, self._launcher.flaw)

    def _audited(self, test: str, solution_id: int, find_flaw: Callable[[int], str | None]) -> bool:
        began = time.monotonic()
        passed = self._passes(test, solution_id, find_flaw)
        self.audit_s += time.monotonic() - began
        return passed

    def _passes(self, test: str, solution_id: int, find_flaw: Callable[[int], str | None]) -> bool:
        if not self._launcher.may_run(solution_id):
            return False
        if (test, solution_id) in self._passed:
            return True
        kernel = kernel_id(self._launcher.solution(solution_id).kernel)
        try:
            flaw = find_flaw(solution_id)
        except RefusedLaunchError as error:
            if not self._launcher.is_quarantined(solution_id):
                self._launcher.reject(solution_id, str(error))
            return False
        if flaw is None:
            self._passed.add((test, solution_id))
            return True
        is_common = len(self._launcher.rejected) >= _REJECTIONS_IN_FRESH_WORKERS
        is_expected = is_common or kernel in self._link.quarantine.known_wrong
        if not (is_expected and self._is_process_sound()):
            # Perhaps an earlier launch spoiled this process. Only a fresh one can tell.
            before = tuple(
                other
                for other in reversed(self._launcher.job_state.launched)
                if other != solution_id
            )
            raise self._launcher.exit_blaming(solution_id, ExitReport(flaw, Cause.WRONG, before))
        self._launcher.reject(solution_id, flaw)
        return False
