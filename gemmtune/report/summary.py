"""Where a run stands, in words. The closing summary and `status` share it."""

import shlex
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import geometric_mean

from gemmtune.formats.aiter.padding import serving_row
from gemmtune.gemm import Shape
from gemmtune.journal.files import RunFiles
from gemmtune.journal.records import Effort, TimingMethod, Tuned
from gemmtune.journal.state import State
from gemmtune.report.coverage import LayerCoverage, coverage_of, layer_text
from gemmtune.report.diagnosis import diagnosis

_LISTED = 10


@dataclass(frozen=True)
class RunStatus:
    """Of the shapes that the latest run was asked for."""

    state: State
    rows: list[Tuned]
    failures: dict[Shape, str]
    pending: list[Shape]
    coverage: list[LayerCoverage]

    @classmethod
    def of(cls, state: State) -> "RunStatus":
        rows, failures, pending = [], {}, []
        for shape in state.started.shapes if state.started else ():
            if row := state.row(shape):
                rows.append(row)
            elif shape in state.failures:
                failures[shape] = state.failures[shape].reason
            else:
                pending.append(shape)
        return cls(state, rows, failures, pending, coverage_of(state))

    @property
    def total(self) -> int:
        return len(self.rows) + len(self.failures) + len(self.pending)

    @property
    def is_finished(self) -> bool:
        is_covering = any(each.missing and not each.failures for each in self.coverage)
        return self.state.started is not None and not self.pending and not is_covering

    @property
    def skipped(self) -> int:
        return self.state.started.skipped if self.state.started else 0

    @property
    def speedup(self) -> float | None:
        speedups = [row.speedup for row in self.rows if row.speedup]
        return geometric_mean(speedups) if speedups else None

    @property
    def weighted_speedup(self) -> float | None:
        """Of the time that all counted calls take together."""
        calls = self.state.calls
        timed = [row for row in self.rows if row.default_time_us and calls.get(row.shape)]
        before_us = sum(calls[row.shape] * (row.default_time_us or 0) for row in timed)
        return before_us / sum(calls[row.shape] * row.time_us for row in timed) if timed else None

    @property
    def slower_routes(self) -> list[str]:
        """Token counts that aiter sends to a row that is slower there than the default."""
        sizes = defaultdict(set)
        for row in self.state.rows():
            sizes[row.shape.layer].add(row.shape.m)
        covered = {each.layer: each.wanted - each.missing for each in self.coverage}
        return [
            f"M={m} takes {ratio:.2f}x as long with the row of {row.shape}"
            for row in self.rows
            for m, ratio in row.audit.slower_at.items()
            if serving_row(m, row.shape.n, sizes[row.shape.layer]) == row.shape.m
            if m not in covered.get(row.shape.layer, ())
        ]

    @property
    def unsafe_defaults(self) -> dict[Shape, str]:
        unsafe = {}
        for shape, default in ((row.shape, row.default) for row in self.rows if row.default):
            if entry := self.state.entry_against(shape, default.solution):
                unsafe[shape] = f"{entry.cause}, quarantined as {entry.id}"
            elif default.flaw:
                unsafe[shape] = default.flaw
        return unsafe


def describe_identity(state: State) -> list[str]:
    if (identity := state.identity) is None:
        return []
    return [
        f"{identity.backend} {identity.library_version} (build {identity.library_fingerprint}) "
        f"on {identity.model}, gfx={identity.gfx}, cu_num={identity.cu_num}"
    ]


def describe(status: RunStatus, files: RunFiles) -> list[str]:
    state, out = status.state, shlex.quote(str(files.output))
    lines = [*diagnosis(state, out), f"Tuned {len(status.rows)} of {status.total} shapes."]
    if status.skipped:
        lines.append(f"Skipped {status.skipped} with a row that is not ours; --all tunes them too.")
    if status.speedup:
        best = max(status.rows, key=lambda row: row.speedup or 0)
        lines.append(
            f"Speed-up over the library's default: {status.speedup:.2f}x (geometric mean), "
            f"up to {best.speedup:.2f}x at {best.shape}."
        )
    if status.weighted_speedup:
        lines.append(f"Weighted by the input's call counts: {status.weighted_speedup:.2f}x.")
    lines += _coverage(status.coverage)
    if quick := sum(row.search.effort is Effort.QUICK for row in status.rows):
        lines.append(f"{quick} rows come from a quick search only. More time will improve them.")
    left_out = Counter(row.audit.left_out for row in status.rows)
    if left_out[None]:
        lines.append(f"{left_out[None]} rows passed the whole audit.")
    lines += (
        f"For {count} rows the audit left out {what}." for what, count in left_out.items() if what
    )
    lines += listing(
        "Slower than the default where aiter pads M; add these sizes to the input",
        status.slower_routes,
    )
    if any(row.search.timing_method is TimingMethod.PLAIN_BATCHES for row in status.rows):
        lines.append("Graphs did not work here, so short times include the gaps between launches.")
    lines += listing(
        "WARNING: the library's DEFAULT, which runs wherever no tuned row does, is unsafe at",
        [f"{shape}: {flaw}" for shape, flaw in status.unsafe_defaults.items()]
        + [
            f"{sizes} of {layer_text(each.layer)}: solution {default.index}"
            for each in status.coverage
            for default, sizes in each.unsafe_defaults.items()
        ],
    )
    lines += listing(
        "No row for",
        [f"{shape}: {reason}" for shape, reason in status.failures.items()],
        more=f"gemmtune status {out} --json",
    )
    lines += listing("Retired", [f"{each.device}: {each.reason}" for each in state.retired])
    rejections = [
        f"{each.id} solution {each.solution.index} at {each.shape}: {each.reason}"
        for each in state.rejections()
    ]
    lines += listing("Rejected as wrong", rejections, more=f"gemmtune status {out} --json")
    if rejections:
        lines.append(f"  To try them again: gemmtune quarantine {out} --release ID, or all")
    entries = [
        f"{entry.id} {entry.cause}: solution {entry.solution.index}, "
        f"{_shortened(entry.solution.kernel)}"
        for entry in state.quarantine.values()
    ]
    if entries and all(entry.remembered for entry in state.quarantine.values()):
        lines.append(f"Kernels kept out because they faulted in other runs: {len(entries)}.")
    else:
        lines += listing("Quarantined", entries) or ["Quarantined: nothing."]
    if entries:
        lines.append(f"  For the evidence: gemmtune quarantine {out}")
    return lines


def _coverage(layers: list[LayerCoverage]) -> list[str]:
    wanted = sum(len(each.wanted) for each in layers)
    missing = [
        f"{each.missing} of {layer_text(each.layer)}: "
        + (each.failures[0] if each.failures else "the same command goes on with them")
        for each in layers
        if each.missing
    ]
    done = wanted - sum(len(each.missing) for each in layers)
    title = [f"Covered {done:,} of {wanted:,} further token counts."] if wanted else []
    return title + listing("Not covered", missing)


def comparison(status: RunStatus) -> list[str]:
    """aiter's time is scaled to the column of ours, since that pair was timed apart."""
    lines = [f"{'default us':>11} {'aiter us':>9} {'tuned us':>9} {'speed-up':>9}  shape"]
    for row in status.rows:
        pair = row.aiter
        aiter_us = pair and pair.aiter_time_us / pair.our_time_us * row.time_us
        figures = (row.default_time_us, aiter_us, row.time_us, row.speedup)
        cells = " ".join(f"{figure:9.2f}" if figure else f"{'-':>9}" for figure in figures)
        lines.append(f"  {cells}  {row.shape}")
    return lines


def listing(title: str, items: list[str], more: str = "", in_full: bool = False) -> list[str]:
    if not items:
        return []
    shown = items if in_full else items[:_LISTED]
    lines = [f"{title} ({len(items)}):", *(f"  {item}" for item in shown)]
    if len(items) > len(shown):
        lines.append(f"  and {len(items) - _LISTED} more" + (f": {more}" if more else ""))
    return lines


def _shortened(kernel: str) -> str:
    return kernel if len(kernel) <= 80 else f"{kernel[:77]}..."
