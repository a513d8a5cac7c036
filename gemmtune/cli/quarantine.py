"""`gemmtune quarantine OUT`"""

import argparse
import json
from pathlib import Path

import msgspec

from gemmtune.errors import InputError
from gemmtune.journal.files import RunFiles
from gemmtune.journal.store import open_journal, read_state
from gemmtune.outcomes import Quarantined, Released


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gemmtune quarantine", description="List or release the kernels that faulted."
    )
    parser.add_argument("output", type=Path, metavar="OUT", help="the run's tuned CSV")
    parser.add_argument("--json", action="store_true", help="print a JSON list of the entries")
    parser.add_argument(
        "--release",
        action="append",
        metavar="ID",
        help="let the next run try this kernel again; may be repeated, or be 'all'",
    )
    return parser


def execute(arguments: argparse.Namespace) -> int:
    files = RunFiles.of(arguments.output)
    entries = read_state(files).quarantine
    if arguments.release:
        with open_journal(files) as journal:
            entries = journal.state.quarantine
            ids = list(entries if "all" in arguments.release else dict.fromkeys(arguments.release))
            if unknown := [each for each in ids if each not in entries]:
                raise InputError(f"{files.output} has no quarantine entry {', '.join(unknown)}")
            for each in ids:
                journal.append(Released(each, "released by the user"))
        if not arguments.json:
            print(f"Released {', '.join(ids) or 'nothing'}. Run the tuning command again.")
            return 0
    if arguments.json:
        print(json.dumps([_as_json(entry) for entry in entries.values()], indent=2))
    else:
        print("\n\n".join(map(_as_text, entries.values())) or "Nothing is in quarantine.")
    return 0


def _as_json(entry: Quarantined) -> dict[str, object]:
    return {
        "id": entry.id,
        "solution": entry.solution.index,
        "solution_name": entry.solution.name,
        "kernel": entry.solution.kernel,
        "reason": entry.reason,
        "shape": msgspec.to_builtins(entry.shape),
        "gpu": msgspec.to_builtins(entry.device),
        "signal": entry.signal,
        "message": entry.message,
        "phase": entry.phase,
        "time": entry.time,
    }


def _as_text(entry: Quarantined) -> str:
    fields = {
        "solution": entry.solution.index,
        "kernel": entry.solution.kernel,
        "shape": entry.shape,
        "gpu": entry.device,
        "signal": entry.signal or "none",
        "message": entry.message,
        "time": entry.time,
    }
    lines = (f"  {name:<9}{value}" for name, value in fields.items())
    return "\n".join([f"{entry.id}  {entry.reason} in the {entry.phase} phase", *lines])
