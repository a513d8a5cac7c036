"""The options by which `verify`, `repro` and `doctor` choose a library."""

import argparse
from pathlib import Path

from gemmtune.backends.protocol import BACKENDS
from gemmtune.cli.values import duration_s
from gemmtune.errors import InputError
from gemmtune.worker.messages import Settings


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--backend", choices=("auto", *BACKENDS), default="auto", help="as for tuning")
    add("--library", type=Path, metavar="PATH", help="use this libhipblaslt.so")
    add("--timeout", type=duration_s, metavar="SECONDS", help="the deadline of a launch")


def worker_settings(arguments: argparse.Namespace) -> Settings:
    library = arguments.library
    if library and not library.is_file():
        raise InputError(f"--library {library}: no such file")
    return Settings(arguments.backend, library and library.absolute(), arguments.timeout)
