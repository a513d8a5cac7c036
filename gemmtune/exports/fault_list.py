"""Writes and reads the file that carries known faults to other machines."""

from collections.abc import Mapping
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.gemm import Identity
from gemmtune.journal.known_faults import build_of
from gemmtune.journal.lines import FORMAT_VERSION, LineReader, NewerFormatError, encode
from gemmtune.journal.records import Header, Quarantined
from gemmtune.text.decoding import decode_lines, read_bytes


def export_text(by_build: Mapping[Identity, Mapping[str, Quarantined]]) -> str:
    """Spells the faults as journal lines, with a header before those of each build."""
    lines: list[bytes] = []
    for identity, entries in by_build.items():
        lines.append(encode(Header(FORMAT_VERSION, build_of(identity))))
        lines += map(encode, entries.values())
    return b"".join(lines).decode()


def read_export(path: Path) -> dict[Identity, dict[str, Quarantined]]:
    """Returns the file's faults by build and by kernel id."""
    by_build: dict[Identity, dict[str, Quarantined]] = {}
    entries, reader = None, LineReader()
    for number, line in enumerate(decode_lines(path, read_bytes(path)), 1):
        try:
            record = reader.decode(line.encode())
        except NewerFormatError:
            raise InputError(
                f"{path}:{number}: written by a newer gemmtune; upgrade to import it"
            ) from None
        if isinstance(record, Header):
            entries = by_build.setdefault(record.identity, {})
        elif isinstance(record, Quarantined) and entries is not None:
            entries[record.id] = record
        elif line.strip():
            raise InputError(
                f"{path}:{number}: expected an intact line from `gemmtune quarantine --export`. "
                "Lines have checksums, so copy the file without editing or reformatting it."
            )
    return by_build
