"""The journal's format: one JSON object a line, each with a checksum."""

import zlib
from dataclasses import fields
from typing import Any

import msgspec

from gemmtune.gemm import Shape
from gemmtune.journal import version_1
from gemmtune.journal.records import KINDS, Header, Quarantined, Record

FORMAT_VERSION = 3  # 3 added kinds and fields to 2, whose lines need no migration


class NewerFormatError(Exception):
    """The line is intact, but this release does not know what it means."""


class _Line(msgspec.Struct):
    kind: str
    crc32: int
    data: msgspec.Raw


_LINE_DECODER = msgspec.json.Decoder(_Line)
_DECODERS: dict[str, Any] = {kind: msgspec.json.Decoder(each) for kind, each in KINDS.items()}
_KIND_OF = {each: kind for kind, each in KINDS.items()}
# msgspec passes over a dataclass's unknown fields, which would read a shape as a plainer one.
_KnownShape: Any = msgspec.defstruct(
    "Shape",
    [(each.name, msgspec.Raw, msgspec.Raw()) for each in fields(Shape)],
    forbid_unknown_fields=True,
)
_SHAPE_CHECKER = msgspec.json.Decoder(
    msgspec.defstruct("Shapes", [("shape", _KnownShape, None), ("shapes", list[_KnownShape], [])])
)


def encode(record: Record) -> bytes:
    kind, data = _KIND_OF[type(record)], msgspec.json.encode(record)
    line = msgspec.json.encode(_Line(kind, _checksum(kind, data), msgspec.Raw(data))) + b"\n"
    if isinstance(record, Header | Quarantined):
        # No one damaged line may erase these. The blank keeps the copies apart if a newline goes.
        return line + b"\n" + line
    return line


def decode(text: bytes, version: int = FORMAT_VERSION) -> Record | None:
    """None if the line is damaged. `version` is that of the latest header above it."""
    try:
        line = _LINE_DECODER.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    data = bytes(line.data)
    if line.crc32 != _checksum(line.kind, data):
        return None
    try:
        _SHAPE_CHECKER.decode(data)
        if version == 1:
            data = version_1.migrate(line.kind, data)
        record: Record = _DECODERS[line.kind].decode(data)
    except (msgspec.ValidationError, KeyError):
        raise NewerFormatError from None  # such as a kind or a type that came later
    if isinstance(record, Header) and record.format_version > FORMAT_VERSION:
        raise NewerFormatError
    return record


def _checksum(kind: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(kind.encode()))
