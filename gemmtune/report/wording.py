"""How counts, lists, times and paths are written for people."""

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

COLUMNS = 80
LISTED = 10


def listing(
    title: str, items: Sequence[str], more: str = "", most: int | None = LISTED
) -> list[str]:
    """`more` is the command that lists them all."""
    if not items:
        return []
    lines = [f"{title} ({len(items)}):", *(f"  {item}" for item in items[:most])]
    if most is not None and len(items) > most:
        lines.append(f"  and {len(items) - most} more" + (f": {more}" if more else ""))
    return lines


def packed(sentences: Iterable[str]) -> list[str]:
    """As few lines as hold them with none broken."""
    lines: list[str] = []
    for sentence in sentences:
        if lines and len(lines[-1]) + 1 + len(sentence) <= COLUMNS:
            lines[-1] += f" {sentence}"
        else:
            lines.append(sentence)
    return lines


def time_text(time_us: float) -> str:
    return f"{time_us / 1000:,.2f} ms" if time_us >= 1000 else f"{time_us:.1f} us"


def share_text(share: float) -> str:
    """Only all is 100 %, and only nothing is 0 %."""
    return f"{min(max(share, 0.001), 0.999) * 100:.1f} %" if 0 < share < 1 else f"{share * 100:g} %"


def typed(path: Path) -> str:
    """As one would type it in a shell here."""
    with suppress(ValueError, OSError):
        path = path.relative_to(Path.cwd())
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
