"""`gemmtune doctor` checks that this machine is fit for tuning."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from gemmtune.cli.options import add_worker_options, worker_settings
from gemmtune.doctor.gpu_checks import examine
from gemmtune.doctor.self_test import self_test
from gemmtune.errors import UnusableDeviceError
from gemmtune.fleet.processes.pool import visible_devices
from gemmtune.fleet.processes.scratch import scratch_folder
from gemmtune.ipc.messages import Settings
from gemmtune.machine.checks import Finding, Severity, problem
from gemmtune.report.shareable import anonymous, versions


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gemmtune doctor",
        description="Check that this machine is fit for tuning.",
        epilog="exit status: 1 if there is a problem; warnings leave it 0",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--self-test",
        action="store_true",
        help="also tune ten small shapes and cause two real GPU faults; use an idle machine",
    )
    add_worker_options(parser)
    return parser


def execute(arguments: argparse.Namespace) -> int:
    settings, findings = worker_settings(arguments), []
    if not arguments.json:
        print(", ".join(f"{name} {number}" for name, number in versions().items()))
    for finding in _findings(settings, arguments.self_test):
        findings.append(replace(finding, text=anonymous(finding.text)))
        if not arguments.json:
            # It is printed at once, in case the next step takes the machine down.
            print(_as_text(findings[-1]), flush=True)
    counts = Counter(finding.severity for finding in findings)
    if arguments.json:
        facts = {"versions": versions(), "findings": findings}
        print(json.dumps(msgspec.to_builtins(facts), indent=2))
    else:
        print(f"Problems: {counts[Severity.PROBLEM]}. Warnings: {counts[Severity.WARNING]}.")
        if arguments.self_test:
            print("Please send all of this to gemmtune's maintainers. It names no host or user.")
    return 1 if counts[Severity.PROBLEM] else 0


def _findings(settings: Settings, with_self_test: bool) -> Iterator[Finding]:
    """Yields the findings as they are made. The self-test runs only if none is a problem."""
    with scratch_folder() as folder:
        try:
            found = visible_devices(settings, folder)
        except UnusableDeviceError as error:
            advice = "Check the masks, the driver, and your access to /dev/kfd and /dev/dri."
            yield problem("devices", str(error), advice)
            return
        is_fit = True
        for finding in examine(found, settings, folder):
            if finding.severity is Severity.PROBLEM:
                is_fit = False
            yield finding
        if with_self_test and is_fit:
            print("Tuning ten small shapes, then causing two GPU faults.", file=sys.stderr)
            yield from self_test(found, settings, folder)
        elif with_self_test:
            yield problem("self-test", "it was not run", "Mend the problems above first.")


def _as_text(finding: Finding) -> str:
    line = f"{finding.severity.value:<8}{finding.topic:<11}{finding.text}"
    return f"{line}\n{'':<19}{finding.advice}" if finding.advice else line
