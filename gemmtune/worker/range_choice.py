"""Chooses a solution for each token count of a span, one of aiter's padding steps at a time."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from random import Random

from gemmtune.formats.aiter.padding import padded_size, serves_all_larger
from gemmtune.gemm import Solution
from gemmtune.ipc.messages import Tune
from gemmtune.journal.records import Effort, Timing
from gemmtune.search.explore import explore, leaders
from gemmtune.search.race import Meter, confirm
from gemmtune.search.screen import Screen
from gemmtune.search.sweep import Sweep
from gemmtune.sizes import Sizes
from gemmtune.worker.busy_meter import meter_for
from gemmtune.worker.launcher import Launcher
from gemmtune.worker.routed_support import RoutedSupport

_SUGGESTIONS, _ROW_LEADS, _FAMILY_MEMBERS = 3, 4, 12
_NEAR_ROW, _REACH_OF_A_ROW = 1.3, 2.2  # ratios of sizes, each with a tile of 16 added


@dataclass(frozen=True)
class Serving:
    index: int
    unsafe_default: Solution | None = None  # that it stands in for


@dataclass
class Choice:
    sizes: Sizes = field(default_factory=Sizes)
    timings: list[Timing] = field(default_factory=list)


class RangeChooser:
    """The library's default often depends on M % 8 and the like, so a step has several. The
    winner takes the sizes of a default only by beating it at one of them."""

    def __init__(self, job: Tune, launcher: Launcher, workspace_limit_bytes: int) -> None:
        self._job, self._launcher, self._limit_bytes = job, launcher, workspace_limit_bytes
        self._sweep = Sweep(job.hints.leads)
        self._has_explored = False
        self._typical_us = 0.0
        self._choices: dict[Serving, Choice] = defaultdict(Choice)
        self.ruled_out: dict[int, Sizes] = defaultdict(Sizes)  # by index
        self.hopeless = Sizes()  # nothing may serve these
        if not any(_ratio(m, job.shape.m) <= _REACH_OF_A_ROW for m in job.row_leads):
            self._explore(launcher, launcher.may_run)

    def choose(self, sizes: Sizes, defaults: Mapping[int, int | None]) -> dict[Serving, Choice]:
        """For all, or else for some while others join `hopeless`. Nothing is checked yet."""
        self._choices = defaultdict(Choice)
        for _, step in groupby(sizes, key=self._step_of):
            by_default: dict[int | None, list[int]] = defaultdict(list)
            for m in step:
                by_default[defaults[m]].append(m)
            self._choose_in_step(sorted(by_default.items(), key=lambda each: -len(each[1])))
        return self._choices

    def _step_of(self, m: int) -> int:
        # That row has more sizes to support than the others of its step.
        return -m if serves_all_larger(self._launcher.shape, m) else padded_size(m)

    def _choose_in_step(self, groups: list[tuple[int | None, list[int]]]) -> None:
        (default, sizes), *others = groups
        with closing(self._open(sizes)) as at:
            admits = self._admits(at, sizes)
            if (winner := self._search(at, default, admits)) is None:
                self.hopeless |= Sizes.of(sizes)
                return
            timing, has_won = self._settle(at, winner, default, sizes)
        for other, sizes in others:
            is_usable = other is not None and self._is_allowed(other, Sizes.of(sizes))
            if other is not None and is_usable and (other == winner or not has_won):
                self._assign(
                    Serving(other),
                    sizes,
                    timing._replace(time_us=timing.default_us or timing.time_us),
                )
            else:
                with closing(self._open(sizes)) as at:
                    self._settle(at, winner, other, sizes)

    def _open(self, sizes: list[int]) -> Launcher:
        """At the largest odd size: most are no multiple of anything, and some kernels mind."""
        return self._launcher.open_at(max(sizes, key=lambda m: (m % 2, m)))

    def _search(
        self, at: Launcher, default: int | None, admits: Callable[[int], bool]
    ) -> int | None:
        m, rows = at.shape.m, self._job.row_leads
        below = max((row for row in rows if row < m), default=0)
        above = min((row for row in rows if row > m), default=0)
        near = [row for row in (above, below) if row and _ratio(row, m) <= _NEAR_ROW]
        likely = [] if default is None else [default]
        likely += (index for row in near for index in rows[row][:_ROW_LEADS])
        is_searched = any(padded_size(row) == padded_size(m) for row in near)
        likely += () if is_searched else at.gemm.suggested[:_SUGGESTIONS]
        found = self._sweep.best(self._meter(at)[0], likely, admits, uses_pool=not is_searched)
        if found is None and not self._has_explored:
            self._explore(at, admits)
            found = self._sweep.best(at, likely, admits, uses_pool=True)
        if found is None:
            return None
        winner, self._typical_us = found
        self._sweep.add_first(self._launcher.gemm.space.get(winner, ())[:_FAMILY_MEMBERS])
        return winner

    def _settle(
        self, at: Launcher, winner: int, default: int | None, sizes: list[int]
    ) -> tuple[Timing, bool]:
        """Gives the sizes to one of the two, if either may run. Also says if the winner won."""
        admits, (meter, tie) = self._admits(at, sizes), self._meter(at)
        rival = default if default is not None and admits(default) else None
        index = winner if admits(winner) else rival
        times = None
        if index is not None:
            times = confirm(meter, index, rival, self._typical_us, briefly=True, tie=tie)
        if index is None or times is None:
            self.ruled_out[winner if index is None else index] |= Sizes.of(sizes)
            return Timing(at.shape.m, self._typical_us), True
        timing = Timing(at.shape.m, times.time_us, times.default_time_us)
        if rival is not None and times.default_time_us and not times.beats_default:
            self._assign(Serving(rival), sizes, timing._replace(time_us=times.default_time_us))
            return timing, index == rival
        is_unsafe = default is not None and self._is_unsafe(default)
        unsafe = at.gemm.solution(default) if default is not None and is_unsafe else None
        self._assign(Serving(index, unsafe), sizes, timing)
        return timing, True

    def _assign(self, serving: Serving, sizes: list[int], timing: Timing) -> None:
        choice = self._choices[serving]
        choice.sizes |= Sizes.of(sizes)
        choice.timings.append(timing)

    def _meter(self, at: Launcher) -> tuple[Meter, float]:
        return meter_for(at, self._typical_us)

    def _explore(self, at: Launcher, admits: Callable[[int], bool]) -> None:
        """No row is near enough to say what is worth trying."""
        screen = Screen(at, {})
        screen.admit_only(admits)
        for index in at.gemm.suggested:
            screen.look(index)
        explore(screen, at.gemm.space, self._job.hints, Effort.FULL, Random(str(at.shape)))
        self._sweep.add_first(leaders(screen, at.gemm.space, ()))
        self._has_explored = at is not self._launcher

    def _admits(self, at: Launcher, sizes: list[int]) -> Callable[[int], bool]:
        wanted = Sizes.of(sizes)
        routed = RoutedSupport(at) if serves_all_larger(at.shape, at.shape.m) else None

        def admits(index: int) -> bool:
            return (
                self._is_allowed(index, wanted)
                and at.may_run(index)
                and (at.gemm.workspace_bytes(index) or 0) < self._limit_bytes
                and (routed is None or routed.may_serve(index))
            )

        return admits

    def _is_allowed(self, index: int, sizes: Sizes) -> bool:
        is_ruled_out = index in self.ruled_out and self.ruled_out[index] & sizes
        return not is_ruled_out and not self._is_unsafe(index)

    def _is_unsafe(self, index: int) -> bool:
        return index in self._launcher.rejected or self._launcher.is_quarantined(index)


def _ratio(m: int, other: int) -> float:
    return (max(m, other) + 16) / (min(m, other) + 16)
