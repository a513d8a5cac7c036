"""Launches a solution at every token count that it is to serve, and checks each output.

The operands hold one power of two with random signs. Sums of those are exact in any order, so a
right output equals the answer bit for bit, and one comparison on the device decides. Only an output
that differs is held against the tolerance.
"""

from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import cast

from gemmtune.backends.protocol import Series, SeriesLaunch, ServedGemm, UnsupportedShapeError
from gemmtune.gemm import OperandValues, Placement, Shape, Solution
from gemmtune.layers import Layer, token_count
from gemmtune.proofs import Proved, SolutionAtSizes
from gemmtune.sizes import Runs, count_sizes, joined_runs, sizes_in
from gemmtune.verdicts import Flaw, VerdictKind, may_serve
from gemmtune.worker.checker import Checker
from gemmtune.worker.launcher import Launcher

# A fault costs the sizes since the last report. The first comes soon, for a machine that has many.
_FIRST_REPORT_SIZES, _MOST_REPORT_SIZES = 128, 1024
_FLOPS_A_SECOND, _HOST_S_A_LAUNCH = 5e14, 1e-4  # only to tell a short proof from a long one
_HARMLESS_LOAD_S, _LONGEST_REST_S = 0.025, 0.25

Meanwhile = Callable[[], None]  # the host's work while the device runs one launch


def estimated_s(wanted: Iterable[SolutionAtSizes]) -> float:
    """Returns roughly how long these proofs take on a current GPU."""
    return sum(_load_s(each) + count_sizes(each.runs) * _HOST_S_A_LAUNCH for each in wanted)


def _load_s(wanted: SolutionAtSizes) -> float:
    tokens = sum((first + last) * (last - first + 1) / 2 for first, last in wanted.runs)
    return tokens * wanted.layer.one_token.flops / _FLOPS_A_SECOND


class Prover:
    """Proves solutions within one job. One that fails is rejected, or ends the worker."""

    def __init__(self, launcher: Launcher, audit: bool) -> None:
        self._launcher, self._audit = launcher, audit
        self._opened: Launcher | None = None  # one layer at a time, since each needs its memory
        self._load_s = 0.0

    def close(self) -> None:
        self._close_opened()
        if self._load_s > _HARMLESS_LOAD_S:
            self._launcher.worker.rest.until = monotonic() + min(self._load_s, _LONGEST_REST_S)

    def prove_all(self, wanted: Iterable[SolutionAtSizes]) -> dict[SolutionAtSizes, Runs]:
        """Proves one layer after another, and returns the token counts at which each passed."""
        by_layer: dict[Layer, list[SolutionAtSizes]] = {}
        for each in wanted:
            by_layer.setdefault(each.layer, []).append(each)
        return {each: self.prove(each) for alike in by_layer.values() for each in alike}

    def prove(self, wanted: SolutionAtSizes, meanwhile: Meanwhile = lambda: None) -> Runs:
        """Reports the solution's proofs as it goes, and returns the token counts that passed."""
        if self._launcher.backend.why_no_audit:
            return wanted.runs  # no server can use this backend's solutions
        at = self._launcher_for(wanted)
        if at is None or not _has_solution(at, wanted):
            unsupported = Proved(wanted.layer, wanted.solution.index, (), self._audit, wanted.runs)
            self._launcher.worker.link.send(unsupported)
            return ()
        self._load_s += _load_s(wanted)
        return _SolutionProof(at, wanted, self._audit, meanwhile).run()

    def _launcher_for(self, wanted: SolutionAtSizes) -> Launcher | None:
        """Returns a launcher with signs for the layer, or None if the library lacks such calls."""
        tokens = wanted.runs[-1][1]
        for at in filter(None, (self._launcher, self._opened)):
            if (at.layer, at.values) == (wanted.layer, OperandValues.SIGNS) and at.tokens >= tokens:
                return at
        self._close_opened()
        largest = wanted.layer.at(max(tokens, self._launcher.tokens))
        try:
            self._opened = self._launcher.open_call(largest, OperandValues.SIGNS)
        except UnsupportedShapeError:
            return None
        return self._opened

    def _close_opened(self) -> None:
        if self._opened:
            self._opened.close()
        self._opened = None


def _has_solution(at: Launcher, wanted: SolutionAtSizes) -> bool:
    """Says whether this build of the library has the solution, at the sizes that it is for."""
    solution = wanted.solution
    if at.gemm.solution(solution.index) is None:
        # Some solutions are only known once the heuristic has named them.
        at.open_at(wanted.runs[0][0]).close()
    return at.has_solution(solution)


class _SolutionProof:
    """This is the proof of one solution in one layer, from its first launch to its last report."""

    def __init__(
        self, at: Launcher, wanted: SolutionAtSizes, audit: bool, meanwhile: Meanwhile
    ) -> None:
        self._at, self._wanted, self._audit, self._meanwhile = at, wanted, audit, meanwhile
        self._solution: Solution = wanted.solution
        can_map = audit and not at.gemm.why_no_mapping()
        self._placement = Placement.PAGE_END if can_map else Placement.PLAIN
        self._passed: list[int] = []
        self._unsupported: list[int] = []  # since the last report
        self._reported_count = 0

    def run(self) -> Runs:
        at = self._at
        if at.compiled:  # now, since a launch's deadline must not include the wait for the next
            at.workspaces_bytes(self._solution.index, sizes_in(self._wanted.runs))
        at.enter_reference()
        with cast(ServedGemm, at.gemm).series(self._placement) as series:
            failure = self._launch_all(series)
        self._report()
        if failure:
            shape, flaw = failure
            if flaw.kind is VerdictKind.REFUSED:
                at.reject(self._solution.index, flaw, setup=None, shape=shape)
            else:
                Checker(at, self._audit).reject_or_exit(self._solution.index, flaw)
        return _as_runs(self._passed)

    def _launch_all(self, series: Series) -> tuple[Shape, Flaw] | None:
        """Launches every size, and returns the first that fails, with its flaw."""
        at, running_sum = self._at, None
        if at.layer.is_weight_gradient:
            running_sum = at.reference.running_sum()
        else:
            series.expect(at.reference.rounded, at.shape)
        prepared = self._prepared(series)
        upcoming = next(prepared, None)

        def prepare_next_and_wait() -> bool:
            nonlocal upcoming
            upcoming = next(prepared, None)
            self._meanwhile()
            return series.repeats_expected()

        while launch := upcoming:
            shape, tokens = launch.shape, token_count(launch.shape)
            if running_sum:
                at.enter_reference()
                series.expect(running_sum.at(tokens), shape)
            at.note_setup(self._solution, shape, self._placement, launch.buffers)
            is_same = at.run_in_flight(self._solution, series.start, prepare_next_and_wait)
            if is_same is None:
                where = at.where(shape, self._placement)
                return shape, Flaw(VerdictKind.REFUSED, f"the library does not launch it{where}")
            if not is_same and (flaw := self._flaw_beyond_rounding(series, shape)):
                return shape, flaw
            self._note_passed(tokens)
        return None

    def _prepared(self, series: Series) -> Iterator[SeriesLaunch]:
        """Prepares one launch after another, and passes over those that may not or cannot run."""
        layer, solution, link = self._wanted.layer, self._solution, self._at.worker.link
        sizes = list(sizes_in(self._wanted.runs))
        if not layer.is_weight_gradient:
            sizes.insert(0, sizes.pop())  # its output holds those of all the others
        for tokens in sizes:
            link.poll()
            known = (link.verdicts, self._at.job_state.own_verdicts)
            if any(each and not may_serve(each, layer.at(tokens), solution) for each in known):
                continue
            if launch := series.prepare(solution.index, tokens):
                yield launch
            else:
                self._unsupported.append(tokens)

    def _flaw_beyond_rounding(self, series: Series, shape: Shape) -> Flaw | None:
        at, output = self._at, series.output()
        at.enter_reference()
        reference = at.reference.last_tokens(token_count(shape))
        flaw = at.flaw_in(output, self._solution.index, reference, at.where(shape, self._placement))
        if flaw is None and not self._passed:
            # A kernel that rounds in its own way does so at every size.
            series.expect(output.values, shape)
        return flaw

    def _note_passed(self, tokens: int) -> None:
        self._passed.append(tokens)
        due = min(max(self._reported_count, _FIRST_REPORT_SIZES), _MOST_REPORT_SIZES)
        if len(self._passed) - self._reported_count >= due:
            self._report()

    def _report(self) -> None:
        passed, unsupported = self._passed[self._reported_count :], self._unsupported
        if passed or unsupported:
            layer, solution_id = self._wanted.layer, self._solution.index
            runs, is_listed = _as_runs(passed), self._at.solution(solution_id).is_listed
            self._at.worker.link.send(
                Proved(layer, solution_id, runs, self._audit, _as_runs(unsupported), is_listed)
            )
        self._reported_count, self._unsupported = len(self._passed), []


def _as_runs(sizes: Iterable[int]) -> Runs:
    return joined_runs((size, size) for size in sizes)
