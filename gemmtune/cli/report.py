"""`gemmtune report OUT --to PAGE.html`"""

import argparse
from pathlib import Path

from gemmtune.cli.quarantine import entry_as_text
from gemmtune.cli.summary import Standing, describe, describe_identity
from gemmtune.errors import InputError
from gemmtune.journal.files import RunFiles
from gemmtune.journal.store import read_state
from gemmtune.outputs.atomic import replace_file
from gemmtune.outputs.report.page import MARK, Report, page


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
    state, target = read_state(files), arguments.to or Path(f"{files.output}.report.html")
    if target.exists() and not _is_replaceable(target):
        raise InputError(f"{target} exists and is no report; name another file")
    standing = Standing.of(state)
    summary = [*describe_identity(state), *describe(standing, files)]
    evidence = list(map(entry_as_text, state.quarantine.values()))
    report = Report(files.output.name, summary, standing.rows, standing.failures, evidence)
    target.parent.mkdir(parents=True, exist_ok=True)
    replace_file(target, page(report), is_locked=False)
    print(f"Wrote {target}")
    return 0


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(1024)
    return not head or MARK.encode() in head
