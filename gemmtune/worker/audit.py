"""Runs a solution as a server would meet it, rather than as a benchmark does."""

from collections.abc import Iterator, Mapping

from gemmtune.backends.protocol import OutOfMemoryError
from gemmtune.consumers.aiter.padding import routed_samples
from gemmtune.gemm import Placement
from gemmtune.search.race import confirm
from gemmtune.sizes import smallest_odd
from gemmtune.worker.clock_meters import rested_meter
from gemmtune.worker.launcher import Launcher

REPEATS = 3
_MAPPED = (Placement.PAGE_END, Placement.PAGE_START, Placement.ACROSS_LINE, Placement.ABOVE_LINE)
_NOTABLE = 0.05


def sizes_to_check(workspaces_bytes: Mapping[int, int]) -> list[int]:
    """Of the token counts that one solution is to serve. The largest comes first.

    Many kernels go wrong only where M is no multiple of their vectors. Stream-K can run
    data-parallel at both edges, and use its workspace only between them.
    """
    sizes = [max(workspaces_bytes), min(workspaces_bytes), smallest_odd(workspaces_bytes)]
    sizes.append(max([*sizes, *workspaces_bytes], key=workspaces_bytes.__getitem__))
    return list(dict.fromkeys(sizes))


class Audit:
    """Each method returns the first flaw that it finds. A fault ends the worker as ever."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._left_out: dict[str, None] = {}

    @property
    def left_out(self) -> str | None:
        return "; ".join(self._left_out) or None

    def placement_flaw(self, solution_id: int) -> str | None:
        for placement in _MAPPED if self._can_map(self._launcher) else ():
            if flaw := self._launcher.flaw(solution_id, placement):
                return flaw
        return self._launcher.flaw(solution_id, Placement.PLAIN, REPEATS)

    def routed_flaw(self, solution_id: int) -> str | None:
        for launcher in self._routed_launchers():
            if launcher.gemm.workspace_bytes(solution_id) is None:
                continue  # that is no flaw, and `RoutedSupport` keeps it from the row
            if flaw := self.edge_flaw(solution_id, launcher):
                return flaw
        return None

    def edge_flaw(self, solution_id: int, launcher: Launcher) -> str | None:
        """An edge tile that reads too far shows at an odd size, against an unmapped page."""
        placement = Placement.PAGE_END if self._can_map(launcher) else Placement.PLAIN
        return launcher.flaw(solution_id, placement)

    def slower_at(self, solution_id: int, typical_us: float) -> dict[int, float]:
        """The routed sizes at which the library's default beats the solution, and by how much."""
        ratios = {}
        for launcher in self._routed_launchers():
            default = next(iter(launcher.gemm.suggested), solution_id)
            if default == solution_id:
                continue
            meter = rested_meter(launcher)
            # The default is the challenger here, so that one lost pair ends the matter.
            times = confirm(
                meter, default, solution_id, typical_us, briefly=True, tie=_NOTABLE, until_lost=True
            )
            if times and times.beats_default and (own_us := times.default_time_us):
                ratios[launcher.shape.m] = round(own_us / times.time_us, 3)
        return ratios

    def _routed_launchers(self) -> Iterator[Launcher]:
        for m in routed_samples(self._launcher.shape):
            try:
                launcher = self._launcher.at(m)
            except OutOfMemoryError:
                self._left_out[f"M={m}, for want of memory"] = None
            else:
                yield launcher

    def _can_map(self, launcher: Launcher) -> bool:
        if reason := launcher.gemm.why_no_mapping():
            self._left_out[f"unmapped pages and 4 GiB lines, because {reason}"] = None
        return reason is None
