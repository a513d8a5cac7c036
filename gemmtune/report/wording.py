"""These functions write lists, times, shares and paths for people."""

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

COLUMNS = 80
LISTED = 10


def listing(
    title: str, items: Sequence[str], more: str = "", most: int | None = LISTED
) -> list[str]:
    """Returns a title with the first items below it, or no line if there is no item.

    `more` is the command that lists them all.
    """
    if not items:
        return []
    lines = [f"{title} ({len(items)}):"]
    lines += (f"  {item}" for item in items[:most])
    if most is not None and len(items) > most:
        rest = f"  and {len(items) - most} more"
        lines.append(f"{rest}: {more}" if more else rest)
    return lines


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def packed(sentences: Iterable[str]) -> list[str]:
    """Returns as few lines as hold the sentences with none of them broken."""
    lines: list[str] = []
    for sentence in sentences:
        if lines and len(lines[-1]) + 1 + len(sentence) <= COLUMNS:
            lines[-1] += f" {sentence}"
        else:
            lines.append(sentence)
    return lines


def time_text(time_us: float) -> str:
    return f"{time_us / 1000:,.2f} ms" if time_us >= 1000 else f"{time_us:.1f} us"


def duration_text(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def share_text(share: float) -> str:
    """Writes a share in per cent. Only all is 100 %, and only nothing is 0 %."""
    if 0 < share < 1:
        return f"{min(max(share, 0.001), 0.999) * 100:.1f} %"
    return f"{share * 100:g} %"


def typed(path: Path) -> str:
    """Writes a path as one would type it in a shell in the current folder."""
    with suppress(ValueError, OSError):
        path = path.relative_to(Path.cwd())
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
