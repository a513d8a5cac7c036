"""`gemmtune verify FILE`"""

import argparse
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from gemmtune.atomic_file import replace_file
from gemmtune.cli.options import add_gpu_count, add_scale, add_worker_options, worker_settings
from gemmtune.errors import InputError
from gemmtune.gemm import Scale, Shape
from gemmtune.journal.files import RunFiles
from gemmtune.journal.records import Failed, Tuned
from gemmtune.report.quarantine import entry_as_json, entry_as_text
from gemmtune.supervisor.listener import Listener
from gemmtune.verification.check import (
    InterruptedRunError,
    Verification,
    mended_text,
    remedy,
    verify,
)
from gemmtune.verification.rows import read_listing
from gemmtune.verification.triage import Judged, RowStatus


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gemmtune verify",
        description="Check a tuned CSV against the installed library. FILE is never changed.",
        epilog="exit status: 1 if a row is bad, or with --fix if one had to be removed",
    )
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="aiter's tuned CSV, of any generation")
    add("--json", action="store_true", help="print one JSON object")
    add("--fix", action="store_true", help="find moved solutions by name, and tune the rest again")
    add("--to", type=Path, metavar="PATH", help="where --fix writes")
    add_gpu_count(parser)
    add_scale(parser)
    add_worker_options(parser)
    return parser


def execute(arguments: argparse.Namespace) -> int:
    source, target, settings = arguments.file, arguments.to, worker_settings(arguments)
    if arguments.fix != bool(target):
        raise InputError("--fix and --to PATH go together, since FILE is never changed")
    listing = read_listing(source, Scale(arguments.scale))
    if target:
        _check_target(source, target)
    progress = _RowProgress()
    for notice in listing.notices:
        progress.notice(notice)
    try:
        verification = verify(listing.rows, settings, arguments.mp, arguments.fix, progress)
    except InterruptedRunError as stop:
        progress.notice("Interrupted, so there is no verdict and nothing was written.")
        return 128 + int(stop.args[0])
    if target:
        replace_file(target, mended_text(verification))
    if arguments.json:
        print(json.dumps(_as_json(verification, source, target), indent=2))
    else:
        print("\n".join(_as_text(verification, source, target)))
    return int(any(judged.result is None for judged in verification.having(RowStatus.BAD)))


def _check_target(source: Path, target: Path) -> None:
    """Now, and not after minutes of tuning."""
    if target.exists() and target.samefile(source):
        raise InputError(f"--to {target} is FILE itself, which is never changed; name another")
    if target.is_dir() or not os.access(target.resolve().parent, os.W_OK | os.X_OK):
        raise InputError(f"--to {target}: expected a file in a folder that can be written")
    if RunFiles.of(target).journal.exists():
        raise InputError(f"--to {target} is the output of a tuning run; name another file")


class _RowProgress(Listener):
    def __init__(self) -> None:
        self._remaining = 0
        self._finished: set[Shape] = set()

    def notice(self, text: str) -> None:
        print(text, file=sys.stderr)

    def begun(self, total: int, remaining: int) -> None:
        self._remaining, self._finished = remaining, set()

    def finished(self, outcome: Tuned | Failed) -> None:
        self._finished.add(outcome.shape)
        word = f"solution {outcome.solution.index} holds" if isinstance(outcome, Tuned) else "bad"
        count = min(len(self._finished), self._remaining)
        self.notice(f"[{count}/{self._remaining}] {outcome.shape}: {word}")


def _as_text(verification: Verification, source: Path, target: Path | None) -> Iterator[str]:
    good, bad, unchecked = map(verification.having, RowStatus)
    for judged in bad:
        row = judged.row
        yield f"{source}:{row.line}: {row.shape or row.why_no_shape}: {judged.reason}"
        if target:
            now = f": solution {judged.result.solution.index}" if judged.result else ""
            yield f"  {remedy(judged)}{now}"
    for entry in verification.state.quarantine.values():
        if not entry.remembered or any(judged.fault == entry for judged in bad):
            yield f"\n{entry_as_text(entry)}\n"
    yield f"{source}: {len(good)} good, {len(bad)} bad, {len(unchecked)} not checked."
    for reason, count in Counter(judged.reason for judged in unchecked).most_common():
        yield f"  {count} not checked: {reason}"
    device, identity = verification.device, verification.state.identity
    gpu = f"gfx={device.gfx}, cu_num={device.cu_num}"
    if identity:
        build = f"{identity.library_version} (build {identity.library_fingerprint})"
        yield f"Checked against {identity.backend} {build} on {gpu}."
    else:
        yield f"NOTHING WAS CHECKED: no row names a {verification.backend} solution for {gpu}."
    results = (judged.result for judged in verification.rows if judged.result)
    for checks, count in Counter(result.audit.left_out for result in results).items():
        if checks:
            yield f"For {count} rows the audit left out {checks}."
    if target:
        yield f"Wrote {target}."
    elif bad:
        yield "To mend the bad rows, add --fix --to PATH."


def _as_json(verification: Verification, source: Path, target: Path | None) -> dict[str, object]:
    good, bad, unchecked = map(verification.having, RowStatus)
    return {
        "file": str(source),
        "identity": msgspec.to_builtins(verification.state.identity),
        "good": len(good),
        "bad": len(bad),
        "not_checked": len(unchecked),
        "written": target and str(target),
        "rows": [_row_as_json(judged, is_fixed=bool(target)) for judged in verification.rows],
        "faults": list(map(entry_as_json, verification.state.quarantine.values())),
    }


def _row_as_json(judged: Judged, is_fixed: bool) -> dict[str, object]:
    row, result = judged.row, judged.result
    return {
        "line": row.line,
        "shape": msgspec.to_builtins(row.shape),
        "solidx": row.index,
        "standing": judged.status and judged.status.value,
        "reason": judged.reason or None,
        "fault": judged.fault and judged.fault.id,
        "remedy": remedy(judged) if is_fixed and judged.status is RowStatus.BAD else None,
        "solution": result and msgspec.to_builtins(result.solution),
        "time_us": result and result.time_us,
        "default_time_us": result and result.default_time_us,
        "audit_left_out": result and result.audit.left_out,
    }
