"""From a path to lines of text, whichever program saved them."""

import codecs
from pathlib import Path

from gemmtune.errors import InputError

MAX_FILE_BYTES = 64 * 2**20

_BINARY_FORMATS = {
    b"PK\x03\x04": "is a spreadsheet or a zip archive; save or unpack it as CSV",
    b"\xd0\xcf\x11\xe0": "is an Excel workbook; save it as CSV",
    b"\x1f\x8b": "is compressed with gzip; unpack it first",
}
# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_ENCODING_OF_MARK = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_bytes(path: Path) -> bytes:
    """Reads once and never seeks, so that pipes work; an endless one stops at the limit."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except IsADirectoryError:
        raise InputError(f"{path}: is a folder; expected a CSV file") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    return content


def decode_lines(path: Path, content: bytes) -> list[str]:
    """The lines without their ends. `path` is only for messages."""
    for magic, cause in _BINARY_FORMATS.items():
        if content.startswith(magic):
            raise InputError(f"{path}: {cause}")
    encoding = _encoding_of(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise InputError(f"{path}: is damaged {encoding} text; save it as UTF-8") from None
        # What Excel's plain "CSV" means on Windows.
        text = content.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: holds binary data; expected CSV text")
    # cat leaves byte order marks in mid-file, and `copy` on Windows appends a Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    # Not splitlines(): it also breaks at form feeds, and line numbers must match an editor's.
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _encoding_of(content: bytes) -> str:
    for mark, encoding in _ENCODING_OF_MARK.items():
        if content.startswith(mark):
            return encoding
    # Without a mark, ASCII in UTF-16 shows as a zero in every other byte.
    zeros = [byte == 0 for byte in content[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    if zeros == [True, False, True, False]:
        return "utf-16-be"
    return "utf-8"
