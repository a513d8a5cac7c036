"""A table that sorts by any column. Every cell is escaped."""

from collections.abc import Iterable, Sequence
from html import escape

Cell = str | int | float | None


def table(name: str, columns: dict[str, str], rows: Iterable[Sequence[Cell]]) -> str:
    """`columns` has each one's style: number, text or long. With wide, a phone omits it."""
    head = "".join(
        f'<th class="{style}"><button>{escape(column)}</button></th>'
        for column, style in columns.items()
    )
    body = "\n".join(f"<tr>{''.join(map(_cell, row, columns.values()))}</tr>" for row in rows)
    return (
        f'<div class="scroll"><table id="{name}"><thead><tr>{head}</tr></thead>'
        f"<tbody>{body}</tbody></table></div>"
    )


def _cell(cell: Cell, style: str) -> str:
    text = "" if cell is None else f"{cell:.2f}" if isinstance(cell, float) else str(cell)
    return f'<td class="{style}">{escape(text)}</td>'
