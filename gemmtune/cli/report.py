"""`gemmtune report OUT --to PAGE.html` writes an output's status as one HTML page."""

import argparse
from pathlib import Path

from gemmtune.atomic_file import is_replaceable, replace_file
from gemmtune.errors import InputError
from gemmtune.exports.folder import plan_exports
from gemmtune.exports.publisher import export_options
from gemmtune.journal.files import RunFiles
from gemmtune.journal.known_faults import read_current_state
from gemmtune.report.page.page import MARK, page
from gemmtune.report.status.exports import ExportFile
from gemmtune.report.status.status import Status


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gemmtune report", description="Write a run as one HTML page, which needs no other file."
    )
    add = parser.add_argument
    add("output", type=Path, metavar="OUT", help="the run's tuned CSV")
    add("--to", type=Path, metavar="PAGE.html", help="default: OUT.report.html")
    return parser


def execute(arguments: argparse.Namespace) -> int:
    files = RunFiles.of(arguments.output)
    state = read_current_state(files)
    target = arguments.to or Path(f"{files.output}.report.html")
    if not is_replaceable(target, MARK):
        raise InputError(f"{target} exists and is no report; name another file")
    exports = plan_exports(state, export_options(files.output, state))
    status = Status.of(state, files, export_files=[ExportFile.as_planned(e) for e in exports])
    target.parent.mkdir(parents=True, exist_ok=True)
    replace_file(target, page(status), is_locked=False)
    print(f"Wrote {target}")
    return 0
