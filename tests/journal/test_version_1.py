"""What the commands print of such journals is in tests/released."""

import json
import shutil
from collections import Counter
from pathlib import Path
from typing import get_args

import msgspec

from gemmtune.journal.files import RunFiles
from gemmtune.journal.lines import FORMAT_VERSION, LineReader
from gemmtune.journal.records import KINDS, Launched, Quarantined, Record, Tuned
from gemmtune.journal.store import open_journal, read_state
from gemmtune.report.quarantine import entry_as_json
from tests.journal.records import GPU, IDENTITY
from tests.journal.test_store import VERSION_1, findings, overwrite
from tests.support import REPOSITORY

RELEASED = sorted((REPOSITORY / "tests" / "released" / "e4d3bb9").rglob("*.journal.jsonl"))


def leaves(value):
    if isinstance(value, dict | list | tuple):
        values = value.values() if isinstance(value, dict) else value
        return [leaf for each in values for leaf in leaves(each)]
    return [] if value is None else [str(value)]


def test_every_value_of_every_line_is_kept():
    kinds, reader = set(), LineReader()
    for line in filter(None, b"".join(map(Path.read_bytes, RELEASED)).splitlines()):
        record, written = reader.decode(line), json.loads(line)
        kinds.add(written["kind"])
        kept = Counter(leaves(msgspec.to_builtins(record)))
        if isinstance(record, Quarantined):
            assert str(record.cause) == written["data"].pop("reason")
            assert entry_as_json(record)["recurrence"] == written["data"].pop("recurrence")
        if isinstance(record, Tuned):
            assert str(record.search.timing_method or "") == written["data"].pop("timing_method")
            if record.default is None:  # and then nothing reads this
                written["data"].pop("default_workspace_bytes")
        assert not Counter(leaves(written["data"])) - kept, line
    assert len(kinds) == 12


def test_every_record_has_a_declared_kind():
    assert set(KINDS.values()) == set(get_args(Record))


def test_first_write_cut_at_any_byte_loses_nothing_and_can_be_repeated(tmp_path):
    files, old, added = (
        RunFiles.of(tmp_path / "tuned.csv"),
        VERSION_1.read_bytes(),
        Launched(GPU, 1),
    )
    shutil.copy(VERSION_1, files.journal)
    before = findings(read_state(files))
    with open_journal(files) as journal:
        journal.adopt(IDENTITY)
        assert files.journal.read_bytes() == old
        journal.append(added)
    new, after = files.journal.read_bytes(), findings(read_state(files))
    assert new.startswith(old) and after.format_version == FORMAT_VERSION and after != before

    for size in range(len(old), len(new)):
        overwrite(files, new[:size])
        assert findings(read_state(files)) == before
        with open_journal(files) as journal:
            journal.append(added)
        assert findings(read_state(files)) == after
