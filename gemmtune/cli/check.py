"""`gemmtune check SOURCE...` says where the library's default kernels are unsafe."""

import argparse
import json
import shlex
from pathlib import Path
from typing import Any

from gemmtune.cli.options import add_gpu_count, add_worker_options, worker_settings
from gemmtune.cli.shapes import SOURCE_HELP, add_source_options, add_up_to, read_sources
from gemmtune.errors import InterruptedRunError
from gemmtune.inputs.workload import SourceContents
from gemmtune.verification.defaults import check_defaults
from gemmtune.verification.defaults_report import as_json, as_text, exit_status
from gemmtune.verification.progress import Notices


class _KeepingWords(argparse.ArgumentParser):
    """This parser keeps the command line's words, so that the remedy can repeat them."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.set_defaults(words=list(args))
        return super().parse_known_args(args, namespace)


def parser() -> argparse.ArgumentParser:
    parser = _KeepingWords(
        "gemmtune check",
        description="Check and audit the library's default kernels. Nothing is tuned.",
        epilog="exit status: 1 if a kernel is unsafe; else 2 if a shape could not be checked",
        allow_abbrev=False,
    )
    parser.add_argument("sources", type=Path, nargs="+", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_up_to(parser, "check every token count from 1 to M (default: 16384 for a model)")
    add_gpu_count(parser)
    add_worker_options(parser)
    add_source_options(parser)
    return parser


def execute(arguments: argparse.Namespace) -> int:
    notices = Notices()

    def read() -> SourceContents:
        contents = read_sources(arguments.sources, arguments)
        for remark in contents.remarks_on_any_gpu():
            notices.notice(remark)
        return contents

    try:
        settings = worker_settings(arguments)
        report = check_defaults(read, arguments.up_to, settings, arguments.mp, notices)
    except InterruptedRunError as stop:
        notices.notice("Interrupted, so there is no verdict.")
        return 128 + int(stop.args[0])
    remedy = _tuning_command(arguments) if report.unsafe else None
    if arguments.json:
        print(json.dumps(as_json(report, remedy), indent=2))
    else:
        print("\n".join(as_text(report, remedy)))
    return exit_status(report)


def _tuning_command(arguments: argparse.Namespace) -> str:
    """Returns the command that replaces the unsafe defaults. It takes all of `check`'s options."""
    options = [word for word in arguments.words if word != "--json"]
    for source in arguments.sources:
        options.pop(next(i for i, word in enumerate(options) if Path(word) == source))
    return shlex.join(["gemmtune", "-i", *map(str, arguments.sources), *options])
