"""All that there is to say of a run. `status`, `-v` and the page share it."""

import shlex
from collections import Counter

from gemmtune.journal.files import RunFiles
from gemmtune.journal.records import TimingMethod
from gemmtune.journal.state import State
from gemmtune.plural import counted
from gemmtune.report.coverage import LayerCoverage, covered_text
from gemmtune.report.diagnosis import diagnosis
from gemmtune.report.gain import describe_model
from gemmtune.report.run_status import RunStatus
from gemmtune.report.unsafe import unsafe_defaults_warning
from gemmtune.report.wording import LISTED, listing

_NO_AUDIT = "all, "  # how the journal begins the reason


def describe_identity(state: State) -> list[str]:
    if (identity := state.identity) is None:
        return []
    return [
        f"{identity.backend} {identity.library_version} (build {identity.library_fingerprint}) "
        f"on {identity.model}, gfx={identity.gfx}, cu_num={identity.cu_num}"
    ]


def describe(status: RunStatus, files: RunFiles) -> list[str]:
    state, out = status.state, shlex.quote(str(files.output))
    as_json = f"gemmtune status {out} --json"
    lines = [*diagnosis(state, out), f"Tuned {len(status.rows)} of {status.total} shapes."]
    if status.earlier_rows:
        lines.append(f"Earlier runs tuned {counted(len(status.earlier_rows), 'other shape')}.")
    if status.skipped:
        lines.append(f"Skipped {status.skipped} with a row that is not ours; --all tunes them too.")
    lines += _gain(status)
    lines += _coverage(status.coverage)
    if status.quick_rows:
        rows = counted(len(status.quick_rows), "row")
        lines.append(f"{rows} had a quick search only. More time will improve on it.")
    lines += _audit(status)
    lines += listing(
        "Slower than the default where aiter pads M; add these sizes to the input",
        status.slower_routes,
    )
    lines += listing(
        "Slower than the default, which aiter cannot use since it supports only the exact M",
        [f"{row.shape}: {row.speedup:.2f}x" for row in status.slower_rows],
        as_json,
    )
    if any(row.search.timing_method is TimingMethod.PLAIN_BATCHES for row in status.rows):
        lines.append("Graphs did not work here, so short times include the gaps between launches.")
    lines += unsafe_defaults_warning(status, as_json, LISTED)
    failures = [f"{shape}: {reason}" for shape, reason in status.failures.items()]
    lines += listing("No row for", failures, as_json)
    lines += listing("Retired", [f"{each.device}: {each.reason}" for each in state.retired])
    rejections = [
        f"{each.id} solution {each.solution.index} at {each.shape}: {each.reason}"
        for each in state.rejections()
    ]
    lines += listing("Rejected as wrong", rejections, as_json)
    if rejections:
        lines.append(f"  To try them again: gemmtune quarantine {out} --release ID, or all")
    return lines + _quarantine(state, out)


def _gain(status: RunStatus) -> list[str]:
    lines = []
    if status.speedup:
        best = max(status.rows, key=lambda row: row.speedup or 0)
        lines.append(
            f"Speed-up over the library's default: {status.speedup:.2f}x (geometric mean), "
            f"up to {best.speedup:.2f}x at {best.shape}."
        )
    if status.weighted_speedup:
        lines.append(f"Weighted by the input's call counts: {status.weighted_speedup:.2f}x.")
    return lines + [line for gain in status.gains for line in describe_model(gain)]


def _coverage(layers: list[LayerCoverage]) -> list[str]:
    missing = [
        f"{each.missing} of {each.layer}: "
        + (each.failures[0] if each.failures else "the same command goes on with them")
        for each in layers
        if each.missing
    ]
    return [*filter(None, [covered_text(layers)]), *listing("Not covered", missing)]


def _audit(status: RunStatus) -> list[str]:
    if status.rows and status.state.identity and status.state.identity.backend == "cpu":
        return ["Memory-safety checks need a GPU, and were skipped."]
    left_out = Counter(row.audit.left_out for row in status.rows)
    lines = [f"{counted(left_out[None], 'row')} passed the whole audit."] if left_out[None] else []
    return lines + [
        audit_left_out(what, counted(count, "row")) for what, count in left_out.items() if what
    ]


def audit_left_out(checks: str, subject: str) -> str:
    if checks.startswith(_NO_AUDIT):
        return f"The audit was skipped for {subject}, {checks.removeprefix(_NO_AUDIT)}."
    return f"For {subject} the audit left out {checks}."


def _quarantine(state: State, out: str) -> list[str]:
    entries = [
        f"{entry.id} {entry.cause}: solution {entry.solution.index}, "
        f"{_shortened(entry.solution.kernel)}"
        for entry in state.quarantine.values()
    ]
    if not entries:
        return ["Quarantined: nothing."]
    lines = listing("Quarantined", entries)
    if all(entry.remembered for entry in state.quarantine.values()):
        lines = [f"Kernels kept out because they faulted in other runs: {len(entries)}."]
    return [*lines, f"  For the evidence: gemmtune quarantine {out}"]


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


def _shortened(kernel: str) -> str:
    return kernel if len(kernel) <= 80 else f"{kernel[:77]}..."
