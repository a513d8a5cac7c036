"""The journal's format: one JSON object a line, each with a checksum."""

import zlib
from dataclasses import dataclass
from typing import Any, get_args

import msgspec

from gemmtune.gemm import Identity
from gemmtune.outcomes import Quarantined, Record

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Header:
    format_version: int
    identity: Identity


class NewerFormatError(Exception):
    """The line is intact, but this release does not know what it means."""


class _Line(msgspec.Struct):
    kind: str
    crc32: int
    data: msgspec.Raw


class _Versioned(msgspec.Struct):
    format_version: int


_LINE_DECODER = msgspec.json.Decoder(_Line)
_DECODERS: dict[str, Any] = {
    kind.__name__.lower(): msgspec.json.Decoder(kind) for kind in (Header, *get_args(Record))
}


def encode(record: Record | Header) -> bytes:
    kind, data = type(record).__name__.lower(), msgspec.json.encode(record)
    line = msgspec.json.encode(_Line(kind, _checksum(kind, data), msgspec.Raw(data))) + b"\n"
    if isinstance(record, Header | Quarantined):
        # No one damaged line may erase these. The blank keeps the copies apart if a newline goes.
        return line + b"\n" + line
    return line


def decode(text: bytes) -> Record | Header | None:
    """None if the line is damaged."""
    try:
        line = _LINE_DECODER.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    if line.crc32 != _checksum(line.kind, bytes(line.data)):
        return None
    if line.kind not in _DECODERS or (
        line.kind == "header"
        and msgspec.json.decode(line.data, type=_Versioned).format_version > FORMAT_VERSION
    ):
        raise NewerFormatError
    try:
        record: Record | Header = _DECODERS[line.kind].decode(line.data)
    except msgspec.ValidationError:
        raise NewerFormatError from None  # such as a shape of a type that came later
    return record


def _checksum(kind: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(kind.encode()))
