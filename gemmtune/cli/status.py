"""`gemmtune status OUT`"""

import argparse
import json
import time
from pathlib import Path

import msgspec

from gemmtune.journal.files import RunFiles
from gemmtune.journal.known_faults import read_current_state
from gemmtune.journal.lock import current_holder
from gemmtune.report.activity import Activity
from gemmtune.report.details import describe, describe_identity
from gemmtune.report.facts import run_facts, stage_of
from gemmtune.report.run_status import RunStatus
from gemmtune.report.unsafe import unsafe_rows_of_others, unsafe_rows_warning
from gemmtune.report.wording import LISTED


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gemmtune status", description="How far a run has come.")
    parser.add_argument("output", type=Path, metavar="OUT", help="the run's tuned CSV")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def execute(arguments: argparse.Namespace) -> int:
    files = RunFiles.of(arguments.output)
    holder, state = current_holder(files), read_current_state(files)
    status = RunStatus.of(state)
    unsafe_rows = unsafe_rows_of_others(state, files)
    activity = holder and Activity.of(status, holder, time.time())
    if arguments.json:
        facts = run_facts(status, files, unsafe_rows, holder)
        print(json.dumps(facts | {"activity": msgspec.to_builtins(activity)}, indent=2))
        return 0
    stage = stage_of(status, holder)
    detail = {"running": f" ({holder})", "interrupted": "; the same command resumes"}
    lines = [
        f"{files.output}: {stage}{detail.get(stage, '')}",
        *(activity.lines() if activity else ()),
        *describe_identity(state),
        *unsafe_rows_warning(unsafe_rows, "--json lists them", LISTED),
        *describe(status, files),
    ]
    print("\n".join(lines))
    if state.damaged_lines:
        print(f"Damaged lines in {files.journal}: {', '.join(map(str, state.damaged_lines))}")
    return 0
