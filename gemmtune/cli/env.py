"""`gemmtune env OUT --for SERVER` prints the variables that make a server use the exports."""

import argparse
import os
import shlex
import sys
from pathlib import Path

from gemmtune.cli.aiter_flags import add_min_improvement
from gemmtune.errors import InputError
from gemmtune.exports.publisher import export_options
from gemmtune.journal.files import RunFiles
from gemmtune.journal.known_faults import read_current_state
from gemmtune.serving.server_variables import SERVERS, server_variables
from gemmtune.text.errors import printable


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gemmtune env",
        description="Print the variables that make a server use a run's results, for example with "
        '`eval "$(gemmtune env OUT --for vllm)"`. It needs no GPU, and changes no file.',
    )
    add = parser.add_argument
    add("output", type=Path, metavar="OUT", help="the run's tuned CSV")
    add("--for", dest="server", type=str.lower, choices=SERVERS, required=True,
        help="torch is any PyTorch program, and aiter one that calls aiter itself")  # fmt: skip
    add("--plain", action="store_true",
        help="print bare NAME=value lines, for an env file")  # fmt: skip
    add_min_improvement(parser, default=None)
    return parser


def execute(arguments: argparse.Namespace) -> int:
    files = RunFiles.of(arguments.output)
    state = read_current_state(files)
    options = export_options(files.output, state, arguments.min_improvement_pct)
    found = server_variables(state, options, arguments.server, os.environ)
    if arguments.plain and not (path := str(files.output)).isprintable():
        raise InputError(f"{printable(path)}: an env file cannot hold this path; rename it")
    for note in found.notes:
        print(f"Note: {note}", file=sys.stderr)
    for name, value in found.values.items():
        print(f"{name}={value}" if arguments.plain else f"export {name}={shlex.quote(value)}")
    return 0
