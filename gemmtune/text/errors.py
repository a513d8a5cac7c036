"""Collects what is wrong with the user's files, so that one run reports all of it."""

from pathlib import Path

from gemmtune.errors import InputError

MAX_LISTED = 20
MAX_QUOTED_CHARACTERS = 60


def printable(text: str) -> str:
    """Escapes the control characters in a user's text, so that it is safe on a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def quoted(text: str) -> str:
    """Returns a user's text for a message: in quotes, printable, and cut if it is long."""
    shown = printable(text[:MAX_QUOTED_CHARACTERS])
    return f'"{shown}..."' if len(text) > MAX_QUOTED_CHARACTERS else f'"{shown}"'


class InputErrors:
    """Holds one message for each bad line or file, in the order found."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    def add(self, message: str) -> None:
        self._messages.append(message)

    def add_at(self, path: Path, line: int, cause: str) -> None:
        self.add(f"{path}:{line}: {cause}")

    def raise_if_any(self, advice: str = "") -> None:
        """Raises one InputError with the first MAX_LISTED messages, and the advice below them."""
        if not self._messages:
            return
        lines = self._messages[:MAX_LISTED]
        if len(self._messages) > MAX_LISTED:
            lines.append(f"... and {len(self._messages) - MAX_LISTED} more")
        if advice:
            lines.append(advice)
        raise InputError("\n".join(lines))
