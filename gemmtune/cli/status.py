"""`gemmtune status OUT` says how far an output has come, during a run or after it."""

import argparse
import json
from pathlib import Path

from gemmtune.journal.files import RunFiles
from gemmtune.journal.known_faults import read_current_state
from gemmtune.journal.lock import current_holder
from gemmtune.report.details import status_lines
from gemmtune.report.json_fields import status_fields
from gemmtune.report.status.status import Status


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gemmtune status", description="How far a run has come.")
    parser.add_argument("output", type=Path, metavar="OUT", help="the run's tuned CSV")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def execute(arguments: argparse.Namespace) -> int:
    files = RunFiles.of(arguments.output)
    # Asked first, so that a run which ends in between is not taken for an interrupted one.
    holder = current_holder(files)
    status = Status.of(read_current_state(files), files, holder=holder)
    if arguments.json:
        print(json.dumps(status_fields(status), indent=2))
    else:
        print("\n".join(status_lines(status)))
    return 0
