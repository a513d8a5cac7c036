"""What tuning prints, by default and with --json, --quiet, --verbose or --dry-run."""

import argparse
import json
import shlex
import sys

from gemmtune.inputs.workload import Workload
from gemmtune.journal.files import RunFiles
from gemmtune.report.details import comparison, describe
from gemmtune.report.dry_run import DryRun
from gemmtune.report.export_advice import Traffic, describe_exports, describe_other_shapes
from gemmtune.report.progress import Progress
from gemmtune.report.run_status import RunStatus
from gemmtune.report.summary import Summary
from gemmtune.report.wording import LISTED
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.plan import Plan
from gemmtune.supervisor.run import Ending


class _Quiet(Listener):
    has_begun = False

    def begun(self, total: int, remaining: int) -> None:
        self.has_begun = True

    def close(self) -> None: ...


def listener_for(arguments: argparse.Namespace) -> Progress | _Quiet:
    return _Quiet() if arguments.quiet else Progress(arguments.verbose)


def print_dry_run(plan: Plan, files: RunFiles, arguments: argparse.Namespace) -> None:
    dry_run = DryRun.of(plan, files)
    if arguments.json:
        print(json.dumps(dry_run.facts(), indent=2))
    else:
        print("\n".join(dry_run.lines(None if arguments.verbose else LISTED)))


def print_ending(
    status: RunStatus,
    ending: Ending,
    files: RunFiles,
    workload: Workload,
    aiter_commands: list[str],
    arguments: argparse.Namespace,
) -> None:
    """The summary comes last, so that it stays on the screen."""
    summary, before = Summary(status, ending, files, bool(aiter_commands)), []
    if aiter_commands and not arguments.quiet:
        before.append(aiter_commands)
    if arguments.verbose:
        before.append(describe(status, files) + _advice(status, ending, files, workload))
    if arguments.compare:
        before.append(comparison(status))
    for lines in before:
        print("\n".join([*lines, ""]), file=sys.stderr if arguments.json else sys.stdout)
    if arguments.json:
        print(json.dumps(summary.facts(), indent=2))
    elif lines := summary.problems() if arguments.quiet else summary.lines():
        print("\n".join(lines))


def _advice(status: RunStatus, ending: Ending, files: RunFiles, workload: Workload) -> list[str]:
    if not status.rows:
        return []
    more = f"gemmtune export {shlex.quote(str(files.output))}"
    return [
        *describe_other_shapes(status.rows, ending.exports, more),
        *describe_exports(status.state, ending.exports, Traffic.in_workload(workload), more),
        "",
        "An index holds for this library build only. Tune again after an upgrade.",
    ]
