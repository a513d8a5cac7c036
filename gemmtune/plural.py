"""Puts a number and its noun together for a message."""


def counted(count: int, noun: str, plural: str = "") -> str:
    """Returns "1 shape" or "1,024 shapes". Give `plural` where adding an s is wrong."""
    if count == 1:
        return f"{count:,} {noun}"
    return f"{count:,} {plural or noun + 's'}"
