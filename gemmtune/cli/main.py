"""The entry point: chooses a command, and turns errors into messages and exit statuses."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from gemmtune.errors import GemmtuneError

COMMANDS = (
    "check",
    "shapes",
    "status",
    "quarantine",
    "verify",
    "repro",
    "doctor",
    "export",
    "report",
)


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    name = words.pop(0) if words and words[0] in COMMANDS else "tune"
    try:
        command = import_module(f"gemmtune.cli.{name}")
        status: int = command.execute(command.parser().parse_args(words))
        sys.stdout.flush()
    except GemmtuneError as error:
        print(f"gemmtune: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        # Or the interpreter would try to flush again, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        print(f"gemmtune: {error}", file=sys.stderr)
        return 2
    return status
