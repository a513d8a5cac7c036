"""From a path to lines of text, whichever program saved them."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gemmtune.errors import InputError

MAX_FILE_BYTES = 64 * 2**20
BLOCK_BYTES = 2**20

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


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Callers read once and never seek, so that pipes work."""
    try:
        with path.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except IsADirectoryError:
        raise InputError(f"{path}: is a folder; expected a file") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error


def read_bytes(path: Path) -> bytes:
    with opened(path) as file:
        return read_rest(path, file)


def read_rest(path: Path, file: BinaryIO, head: bytes = b"") -> bytes:
    """`head` is what has been read already. An endless pipe stops at the limit."""
    content = head + file.read(MAX_FILE_BYTES + 1 - len(head))
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    return content


def stream_text(file: BinaryIO, head: bytes) -> Iterator[str]:
    """Blocks that end where a line does. Bad bytes pass: servers print all sorts."""
    decoder = codecs.getincrementaldecoder(_encoding_of(head))(errors="replace")
    block, rest = head, ""
    while block:
        text = rest + decoder.decode(block)
        # A line longer than a block is cut, or memory would have no bound.
        end = text.rfind("\n") + 1 or text.rfind("\r") + 1 or len(text) * (len(text) > BLOCK_BYTES)
        yield text[:end]
        block, rest = file.read(BLOCK_BYTES), text[end:]
    yield rest


def stream_lines(file: BinaryIO, head: bytes) -> Iterator[str]:
    """For a file of any size, without their ends."""
    for block in stream_text(file, head):
        text = block.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
        yield from text.removesuffix("\n").split("\n") if text else ()


def preview(path: Path, head: bytes) -> str:
    """The start of a file as text, good enough to tell its format."""
    _refuse_binary_formats(path, head)
    text = head.decode(_encoding_of(head), errors="replace")
    return text.replace("\ufeff", "").replace("\r", "\n")


def decode_lines(path: Path, content: bytes) -> list[str]:
    """The lines without their ends. `path` is only for messages."""
    _refuse_binary_formats(path, content)
    encoding = _encoding_of(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        if encoding != "utf-8":
            raise InputError(f"{path}: is damaged {encoding} text; save it as UTF-8") from None
        # What Excel's plain "CSV" means on Windows.
        text = content.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: holds binary data; expected text")
    # cat leaves byte order marks in mid-file, and `copy` on Windows appends a Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    # Not splitlines(): it also breaks at form feeds, and line numbers must match an editor's.
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _refuse_binary_formats(path: Path, content: bytes) -> None:
    for magic, cause in _BINARY_FORMATS.items():
        if content.startswith(magic):
            raise InputError(f"{path}: {cause}")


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
