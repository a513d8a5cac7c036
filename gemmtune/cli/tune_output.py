"""This decides what tuning prints, by default and with --json, --quiet, --verbose or --dry-run."""

import argparse
import json
import shlex
import sys

from gemmtune.inputs.workload import Workload
from gemmtune.journal.files import RunFiles
from gemmtune.report.details import comparison, describe
from gemmtune.report.dry_run import DryRun
from gemmtune.report.export_advice import Traffic, describe_exports, describe_other_shapes
from gemmtune.report.json_fields import tuning_fields
from gemmtune.report.progress import Progress
from gemmtune.report.status.exports import ExportFile
from gemmtune.report.status.status import Status
from gemmtune.report.summary import problem_lines, summary_lines
from gemmtune.report.wording import LISTED
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.plan import Plan
from gemmtune.supervisor.run import Ending


class _Quiet(Listener):
    """This listener prints nothing, and only notes whether tuning has begun."""

    has_begun = False

    def begun(self, total: int, remaining: int) -> None:
        self.has_begun = True

    def close(self) -> None:
        """Does nothing, since there is no bar to close."""


def listener_for(arguments: argparse.Namespace) -> Progress | _Quiet:
    return _Quiet() if arguments.quiet else Progress(arguments.verbose)


def print_dry_run(plan: Plan, files: RunFiles, arguments: argparse.Namespace) -> None:
    dry_run = DryRun.of(plan, files)
    if arguments.json:
        print(json.dumps(dry_run.fields(), indent=2))
    else:
        print("\n".join(dry_run.lines(None if arguments.verbose else LISTED)))


def status_after(ending: Ending, files: RunFiles) -> Status:
    """Returns the status of a run that has just ended, with the files that it wrote."""
    return Status.of(
        ending.state,
        files,
        export_files=[ExportFile.as_written(each) for each in ending.exports],
        rows_written=ending.rows_written,
        interrupt=ending.interrupt,
    )


def print_ending(
    status: Status,
    ending: Ending,
    workload: Workload,
    aiter_commands: list[str],
    arguments: argparse.Namespace,
) -> None:
    """Prints what the flags ask for, and the summary last, so that it stays on the screen."""
    paragraphs = []
    if aiter_commands and not arguments.quiet:
        paragraphs.append(aiter_commands)
    if arguments.verbose:
        paragraphs.append(describe(status) + _advice(status, ending, workload))
    if arguments.compare:
        paragraphs.append(comparison(status.rows))
    for paragraph in paragraphs:
        print("\n".join(paragraph), end="\n\n", file=sys.stderr if arguments.json else sys.stdout)

    if arguments.json:
        print(json.dumps(tuning_fields(status), indent=2))
    elif not arguments.quiet:
        print("\n".join(summary_lines(status, has_aiter_lists=bool(aiter_commands))))
    elif problems := problem_lines(status):
        print("\n".join(problems))


def _advice(status: Status, ending: Ending, workload: Workload) -> list[str]:
    """Says how to serve each export, as `gemmtune export` does at greater length."""
    if not status.rows.tuned:
        return []
    more = f"gemmtune export {shlex.quote(str(status.files.output))}"
    return [
        *describe_other_shapes(status.exports, more),
        *describe_exports(ending.state, ending.exports, Traffic.in_workload(workload), more),
        "",
        "An index holds for this library build only. Tune again after an upgrade.",
    ]
