"""`gemmtune quarantine OUT`"""

import argparse
import json
from collections.abc import Iterable, Mapping, Sized
from pathlib import Path

from gemmtune.atomic_file import replace_file
from gemmtune.errors import InputError
from gemmtune.exports.fault_list import export_text, read_export
from gemmtune.gemm import Identity
from gemmtune.journal import known_faults
from gemmtune.journal.files import RunFiles
from gemmtune.journal.known_faults import read_current_state
from gemmtune.journal.records import RejectionsReleased, Released
from gemmtune.journal.store import open_journal
from gemmtune.plural import counted
from gemmtune.report.quarantine import entry_as_json, entry_as_text


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gemmtune quarantine",
        description="List or release the kernels that faulted: those of one output, or without OUT "
        "those that this machine remembers for all outputs.",
    )
    parser.add_argument("output", type=Path, nargs="?", metavar="OUT", help="the run's tuned CSV")
    parser.add_argument("--json", action="store_true", help="print a JSON list of the entries")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--release", action="append", metavar="ID",
        help="try a quarantined or rejected kernel again: its id, the start of that, "
        "or 'all'; repeatable")  # fmt: skip
    add("--export", type=Path, metavar="FILE", help="write the convictions, for other machines")
    add(
        "--import",
        dest="import_from",
        type=Path,
        metavar="FILE",
        help="remember an export's faults",
    )
    return parser


def execute(arguments: argparse.Namespace) -> int:
    files = RunFiles.of(arguments.output) if arguments.output else None
    done = None
    if arguments.release:
        done = _release(files, arguments.release)
    elif arguments.export:
        done = _export(files, arguments.export)
    elif arguments.import_from:
        done = _import(arguments.import_from)
    entries = [entry for by_id in quarantine_by_build(files).values() for entry in by_id.values()]
    if arguments.json:
        print(json.dumps([entry_as_json(entry) for entry in entries], indent=2))
    else:
        print(done or "\n\n".join(map(entry_as_text, entries)) or "Nothing is in quarantine.")
    return 0


def quarantine_by_build(files: RunFiles | None) -> dict[Identity, known_faults.Entries]:
    if files is None:
        return known_faults.recall_all()
    state = read_current_state(files)
    return {state.identity: state.quarantine} if state.identity else {}


def whole_id(start: str, known: Iterable[str], files: RunFiles | None) -> str:
    found = sorted({each for each in known if start and each.startswith(start.lower())})
    if len(found) > 1:
        raise InputError(f"{start} is the start of several ids: {', '.join(found)}")
    if not found:
        place = files.output if files else "this machine"
        raise InputError(
            f"{place} has no quarantine entry {start}; `gemmtune quarantine` lists the ids"
        )
    return found[0]


def _release(files: RunFiles | None, wanted: list[str]) -> str:
    by_build = quarantine_by_build(files)
    known = dict.fromkeys(each for entries in by_build.values() for each in entries)
    rejected = {each.id: None for each in read_current_state(files).rejections()} if files else {}
    known |= rejected
    ids = list(
        known if "all" in wanted else dict.fromkeys(whole_id(w, known, files) for w in wanted)
    )
    if files:
        with open_journal(files) as journal:
            for each in ids:
                journal.append(Released(each, "released by the user"))
                if each in rejected:
                    journal.append(RejectionsReleased(each))
    for identity in by_build:
        known_faults.remember(identity, (), released=ids)
    return f"Released {', '.join(ids) or 'nothing'}. Run the tuning command again."


def _export(files: RunFiles | None, target: Path) -> str:
    chosen = {
        identity: {
            each: entry
            for each, entry in entries.items()
            if known_faults.is_worth_remembering(entry)
        }
        for identity, entries in quarantine_by_build(files).items()
    }
    if target.exists():
        try:
            read_export(target)
        except InputError:
            raise InputError(f"{target} exists and is no export; name another file") from None
    replace_file(target, export_text(chosen))
    return f"Exported {_entries(chosen)} to {target}."


def _import(source: Path) -> str:
    by_build = read_export(source)
    for identity, entries in by_build.items():
        known_faults.remember(identity, entries.values())
    return f"Imported {_entries(by_build)}."


def _entries(by_build: Mapping[Identity, Sized]) -> str:
    return counted(sum(map(len, by_build.values())), "entry", "entries")
