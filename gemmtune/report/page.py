"""The page's sections. Every text from a journal goes through `escape`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from string import Template

from gemmtune.journal.records import Tuned
from gemmtune.report.chart import speedup_chart, speedup_ticks
from gemmtune.report.coverage import layer_text
from gemmtune.report.quarantine import entry_as_text
from gemmtune.report.summary import RunStatus

MARK = '<meta name="generator" content="gemmtune">'

Cell = str | int | float | None


def page(title: str, summary: Sequence[str], status: RunStatus) -> str:
    template = (files(__package__) / "page.html").read_text(encoding="utf-8")
    failures = [(str(shape), reason) for shape, reason in status.failures.items()]
    evidence = map(entry_as_text, status.state.quarantine.values())
    return Template(template).substitute(
        mark=MARK,
        title=escape(title),
        summary=escape("\n".join(summary)),
        charts=_charts(status.rows) or "<p>No shape has been timed against its default.</p>",
        shapes=_shapes(status.rows),
        failures=_table("failures", ("Shape with no row", "Reason"), failures) if failures else "",
        devices=_devices(status.rows),
        quarantine="".join(f'<pre class="fault">{escape(text)}</pre>' for text in evidence)
        or "<p>Nothing is in quarantine.</p>",
    )


def _charts(rows: Sequence[Tuned]) -> str:
    by_layer = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.shape.n, row.shape.k)):
        if row.speedup:
            by_layer[row.shape.layer].append(row)
    ticks = speedup_ticks(rows)
    return "".join(speedup_chart(layer_text(each), by_layer[each], ticks) for each in by_layer)


def _shapes(rows: Sequence[Tuned]) -> str:
    names = ("M", "N", "K", "Kind", "Default µs", "Tuned µs", "Speed-up", "Solution", "Kernel")
    cells = (
        (
            *(row.shape.m, row.shape.n, row.shape.k, str(row.shape).split(" ", 3)[3]),
            *(row.default_time_us, row.time_us, row.speedup),
            *(row.solution.index, row.solution.kernel),
        )
        for row in sorted(rows, key=lambda row: (row.shape.n, row.shape.k, row.shape.m))
    )
    return _table("shapes", names, cells)


def _devices(rows: Sequence[Tuned]) -> str:
    by_device = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.device.number):
        by_device[row.device].append(row)
    cells = (
        (
            *(str(device), len(own), sum(row.search.solutions_timed for row in own)),
            *(sum(row.search.duration_s for row in own), sum(row.audit.duration_s for row in own)),
        )
        for device, own in by_device.items()
    )
    return _table("devices", ("Device", "Shapes", "Solutions timed", "Seconds", "In audits"), cells)


def _table(name: str, columns: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    rows = list(rows)
    sample = rows[0] if rows else columns
    head = "".join(
        f"<th{_class_of(cell)}><button>{escape(column)}</button></th>"
        for column, cell in zip(columns, sample, strict=True)
    )
    body = "\n".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    return (
        f'<div class="scroll"><table id="{name}"><thead><tr>{head}</tr></thead>'
        f"<tbody>{body}</tbody></table></div>"
    )


def _class_of(cell: Cell) -> str:
    return "" if isinstance(cell, str) else ' class="number"'


def _cell(cell: Cell) -> str:
    text = "" if cell is None else f"{cell:.2f}" if isinstance(cell, float) else str(cell)
    return f"<td{_class_of(cell)}>{escape(text)}</td>"
