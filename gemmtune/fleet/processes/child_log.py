"""Reads a child's log as it grows."""

import os
from contextlib import suppress
from pathlib import Path

_CHUNK_BYTES = 4 << 20
_TAIL_CHARACTERS = 4096


class ChildLog:
    """This is one child's log. It stays open, so deleting the file loses no fault's message."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        self._path, self._file = path, path.open("w+b", buffering=0)
        self.tail = ""

    def read_news(self) -> str:
        """Returns the text that is new, or an empty string if there is none.

        The end of the earlier text comes before it, since a line may arrive in parts.
        """
        with suppress(OSError):
            self._follow_path()
        with suppress(OSError):
            offset, size_bytes = self._file.tell(), os.fstat(self._file.fileno()).st_size
            if size_bytes > offset:
                self._file.seek(max(offset, size_bytes - _CHUNK_BYTES))
                text = self.tail + self._file.read(_CHUNK_BYTES).decode(errors="replace")
                self.tail = text[-_TAIL_CHARACTERS:]
                return text
        return ""

    def close(self) -> None:
        """Closes the log, and deletes it if it is empty."""
        self._file.close()
        with suppress(OSError):
            if self._path.stat().st_size == 0:
                self._path.unlink()

    def _follow_path(self) -> None:
        """Switches to the new file that a child makes if its log was deleted before it started."""
        ours = os.fstat(self._file.fileno())
        if not ours.st_size and not os.path.samestat(ours, self._path.stat()):
            earlier, self._file = self._file, self._path.open("rb", buffering=0)
            earlier.close()
