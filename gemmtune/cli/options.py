"""Defines the options that several commands share, and the types of their values."""

import argparse
import re
from pathlib import Path

from gemmtune.backends.registry import BACKENDS
from gemmtune.errors import InputError
from gemmtune.ipc.messages import Settings


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    """Adds the options that `worker_settings` reads."""
    add = parser.add_argument
    add("--backend", choices=("auto", *BACKENDS), default="auto",
        help="default: the GPU's library, or the CPU where there is no GPU")  # fmt: skip
    add("--library", type=Path, metavar="PATH",
        help="use this libhipblaslt.so instead of torch's or the system's")  # fmt: skip
    add("--timeout", type=duration_s, metavar="SECONDS",
        help="the deadline of a launch (default: 10 s, and more for large shapes)")  # fmt: skip


def add_gpu_count(parser: argparse.ArgumentParser) -> None:
    text = "how many GPUs (default: all visible)"
    parser.add_argument("--mp", type=positive_count, metavar="N", help=text)


def add_scale(parser: argparse._ActionsContainer) -> None:
    text = "what scaleAB means: one scale a tensor (default) or one a row"
    parser.add_argument("--scale", choices=("tensor", "row"), default="tensor", help=text)


def worker_settings(arguments: argparse.Namespace) -> Settings:
    return Settings(arguments.backend, library_path(arguments.library), arguments.timeout)


def library_path(given: Path | None) -> Path | None:
    """Returns the absolute path of --library, and refuses one that is no file."""
    if given and not given.is_file():
        raise InputError(f"--library {given}: no such file")
    return given.absolute() if given else None


def positive_count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) > 0):
        raise argparse.ArgumentTypeError(f'"{text}" is not a positive whole number')
    return int(text)


def duration_s(text: str) -> float:
    """Parses a positive time like 90, 90s, 10m or 2h into seconds."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([smh]?)", text.strip(), re.ASCII)
    if not found or float(found[1]) == 0:
        raise argparse.ArgumentTypeError(f'"{text}" is not a positive time like 90, 90s, 10m or 2h')
    return float(found[1]) * {"m": 60, "h": 3600}.get(found[2], 1)


def percentage(text: str) -> float:
    if not re.fullmatch(r"\d{1,2}(\.\d*)?", text.strip(), re.ASCII):
        raise argparse.ArgumentTypeError(f'"{text}" is not a number from 0 to below 100')
    return float(text)
