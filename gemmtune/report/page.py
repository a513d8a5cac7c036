"""The page's sections. Every text from a journal goes through `escape`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from string import Template

from gemmtune.exports.folder import PlannedExport
from gemmtune.journal.files import RunFiles
from gemmtune.journal.records import Tuned
from gemmtune.plural import counted
from gemmtune.report.chart import chart
from gemmtune.report.coverage import covered_text
from gemmtune.report.details import describe, describe_identity
from gemmtune.report.diagnosis import diagnosis
from gemmtune.report.gain import saved_text, step_text
from gemmtune.report.html_table import Cell, table
from gemmtune.report.layer_times import layer_times
from gemmtune.report.quarantine import entry_as_text
from gemmtune.report.run_status import RunStatus
from gemmtune.report.serving import servers, why_no_server
from gemmtune.report.steps import ModelGain, out_of_reach
from gemmtune.report.unsafe import remedy, unsafe_defaults, unsafe_rows_in, unsafe_rows_warning
from gemmtune.report.wording import LISTED, share_text, time_text, typed

MARK = '<meta name="generator" content="gemmtune">'
_SERVERS = {"vllm": "vLLM", "sglang": "SGLang", "torch": "PyTorch", "aiter": "aiter"}


def page(status: RunStatus, files: RunFiles, exports: Sequence[PlannedExport]) -> str:
    template = (resources.files(__package__) / "page.html").read_text(encoding="utf-8")
    state, rows = status.state, [*status.rows, *status.earlier_rows]
    subject = " and ".join(gain.model.name for gain in status.gains) or files.output.name
    failures = [(str(shape), reason) for shape, reason in status.failures.items()]
    evidence = map(entry_as_text, state.quarantine.values())
    charts = (
        chart(each)
        for each in layer_times(status)
        if each.timings[0].tokens < each.timings[-1].tokens
    )
    return Template(template).substitute(
        mark=MARK,
        title=escape(f"{subject} on {state.identity.model}" if state.identity else subject),
        circumstances=escape(_circumstances(status)),
        warnings=_warnings(status, files, exports),
        figures="".join(map(_model, status.gains)) + _figures(status),
        deployment=_deployment(status, files, exports),
        charts="".join(charts) or "<p>No layer has been timed at two token counts.</p>",
        shapes=_shapes(status, rows),
        failures=table("failures", {"Shape with no row": "text", "Reason": "text"}, failures)
        if failures
        else "",
        devices=_devices(rows),
        quarantine="".join(f'<pre class="fault">{escape(text)}</pre>' for text in evidence)
        or "<p>Nothing is in quarantine.</p>",
        summary=escape("\n".join([*describe_identity(state), *describe(status, files)])),
    )


def _circumstances(status: RunStatus) -> str:
    identity, started = status.state.identity, status.state.started
    parts = [f"GEMM tuning of {started.time[:10]}"] if started else []
    if identity:
        parts.append(f"{identity.gfx}, {identity.cu_num} compute units")
        parts.append(
            f"{identity.backend} {identity.library_version}, build {identity.library_fingerprint}"
        )
    return " · ".join(parts)


def _warnings(status: RunStatus, files: RunFiles, exports: Sequence[PlannedExport]) -> str:
    found, out = [], typed(files.output)
    if unsafe := unsafe_defaults(status):
        more = [f"and {len(unsafe) - LISTED} more, marked below"] if unsafe[LISTED:] else []
        advice = "It runs wherever no tuned solution does. " + " ".join(remedy(status.state))
        found.append(
            _notice(
                "alarm", "The library's default kernel is unsafe", unsafe[:LISTED] + more, advice
            )
        )
    if lines := unsafe_rows_warning(unsafe_rows_in(each.export for each in exports), "", LISTED):
        found.append(
            _notice("alarm", "The tuned CSV has unsafe rows of others", lines[1:], lines[0])
        )
    if lines := diagnosis(status.state, out):
        found.append(_notice("caution", "Faults during tuning", lines))
    lacks = [] if status.is_finished else ["It has not finished."]
    if status.failures:
        lacks.append(f"{counted(len(status.failures), 'shape')} could not be tuned; see below.")
    if status.slower_rows:
        rows = counted(len(status.slower_rows), "row")
        lacks.append(f"In {rows} of the CSV, a default that supports only that exact M is faster.")
    return "".join(found) + (_notice("caution", "Limits of this run", lacks) if lacks else "")


def _notice(style: str, title: str, items: Iterable[str], advice: str = "") -> str:
    listed = "".join(f"<li>{escape(item.strip())}</li>" for item in items)
    after = advice and f"<p>{escape(advice)}</p>"
    return f'<section class="{style}"><h2>{escape(title)}</h2><ul>{listed}</ul>{after}</section>'


def _tiles(tiles: Iterable[tuple[str, str, str]]) -> str:
    """Each has a label, a figure and a remark."""
    inner = "".join(
        f"<div><span>{escape(label)}</span><b>{escape(figure)}</b><span>{escape(remark)}</span></div>"
        for label, figure, remark in tiles
    )
    return f'<div class="tiles">{inner}</div>'


def _model(gain: ModelGain) -> str:
    tiles = [
        (
            step_text(step).capitalize(),
            saved_text(step),
            f"{time_text(step.default_us)} → {time_text(step.tuned_us)}".replace(" us", " µs"),
        )
        for step in gain.typical_steps
    ]
    if (reach := gain.model.reach) is not None:
        label = "Dense work in reach" if gain.model.routed_share is None else "Work in reach"
        share = share_text(reach * (1 - (gain.model.routed_share or 0)))
        tiles.append((label, share, f"Out of reach: {out_of_reach(gain.model)}"))
    columns = {"Step": "text"} | dict.fromkeys(
        ("Tokens", "Default µs", "Tuned µs", "Saved %"), "number"
    )
    steps = ((s.kind, s.tokens, s.default_us, s.tuned_us, s.saved * 100) for s in gain.steps)
    return (
        f"<h2>GEMM time in one step of {escape(gain.model.name)}</h2>{_tiles(tiles)}"
        "<p>On one GPU: each layer's time by itself, multiplied by its calls in a step. Attention, "
        "communication and all that is out of reach come on top, so a whole step gains less.</p>"
        "<details><summary>At every token count</summary>"
        f"{table('steps', columns, steps)}</details>"
    )


def _figures(status: RunStatus) -> str:
    remark = covered_text(status.coverage) or ""
    if status.earlier_rows:
        remark += f" Earlier runs tuned {len(status.earlier_rows):,} more."
    tiles = [("Shapes tuned", f"{len(status.rows):,} of {status.total:,}", remark)]
    if status.speedup:
        best = f"Geometric mean; up to {max(row.speedup or 0 for row in status.rows):.2f}x"
        tiles.append(("Speed-up over the default", f"{status.speedup:.2f}x", best))
    if status.weighted_speedup:
        tiles.append(
            ("Speed-up of all calls", f"{status.weighted_speedup:.2f}x", "As the input counts them")
        )
    audited = sum(not row.audit.left_out for row in status.rows)
    checked = f"{counted(audited, 'shape')} passed every memory-safety check"
    tiles.append(("Kernels in quarantine", str(len(status.state.quarantine)), checked))
    return f"<h2>Result</h2>{_tiles(tiles)}"


def _deployment(status: RunStatus, files: RunFiles, exports: Sequence[PlannedExport]) -> str:
    formats = [each.kind.name for each in exports if each.export and each.export.held]
    out = typed(files.output)
    if not (found := servers(status, formats)):
        unserved = f"No export serves these shapes. For the reasons: gemmtune export {out}"
        return f"<p>{escape(why_no_server(status) or unserved)}</p>"
    blocks = (
        f"<dt>{_SERVERS[name]}</dt><dd><code>"
        + escape(f'eval "$(gemmtune env {out} --for {name})"')
        + "</code></dd>"
        for name in found
    )
    return (
        "<p>Run one of these in the shell that starts the server. The results hold for this GPU "
        f"model and this build of the library only.</p><dl>{''.join(blocks)}</dl>"
    )


def _shapes(status: RunStatus, rows: Sequence[Tuned]) -> str:
    columns = {"Layer": "text"} if status.gains else {}
    columns |= dict.fromkeys("MNK", "number wide" if status.gains else "number") | {"M": "number"}
    columns |= {"Kind": "text wide"} | dict.fromkeys(
        ("Default µs", "Tuned µs", "Speed-up"), "number"
    )
    columns |= {"Solution": "number wide", "Kernel": "long wide"}

    def cells(row: Tuned) -> list[Cell]:
        shape, layer = row.shape, status.layer_of(row.shape)
        default = "unsafe" if shape in status.unsafe_defaults else row.default_time_us
        return [
            *([layer.name if layer else None] if status.gains else []),
            *(shape.m, shape.n, shape.k, str(shape).split(" ", 3)[3]),
            *(default, row.time_us, row.speedup, row.solution.index, row.solution.kernel),
        ]

    ordered = sorted(rows, key=lambda row: (row.shape.n, row.shape.k, row.shape.m))
    return table("shapes", columns, map(cells, ordered))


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
    figures = dict.fromkeys(("Shapes", "Solutions timed", "Seconds", "In audits"), "number")
    return table("devices", {"Device": "text"} | figures, cells)
