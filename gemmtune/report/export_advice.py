"""Says which export is for which server, how to switch it on, and what it lacks."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gemmtune.exports.folder import PlannedExport
from gemmtune.formats.aiter.rows import has_key
from gemmtune.formats.export import Export, Format
from gemmtune.formats.workload import Workload
from gemmtune.gemm import Shape
from gemmtune.journal.records import Tuned
from gemmtune.report.summary import listing

_COLONS = "aiter splits the variable at colons, so first copy the file to a path with none."


@dataclass(frozen=True)
class Traffic:
    """The calls that a log counted."""

    calls: Mapping[Shape, int]
    untunable_calls: int = 0

    @classmethod
    def in_workload(cls, workload: Workload) -> "Traffic":
        return cls(workload.calls, sum(each.calls or 0 for each in workload.left_out))

    def coverage(self, export: Export) -> list[str]:
        total = sum(self.calls.values()) + self.untunable_calls
        covered = sum(self.calls.get(shape, 0) for shape in export.held)
        if not total:
            return []
        return [f"It covers {covered:,} of {total:,} counted calls ({covered / total:.1%})."]


def describe_export(
    kind: Format, export: Export, path: Path, traffic: Traffic, more: str | None
) -> list[str]:
    """`more` is the command that lists all that is left out, or None to do so here."""
    variables = kind.variables(path).items()
    left_out = [f"{shape}: {reason}" for shape, reason in export.left_out.items()]
    details = [
        *(f"export {name}={shlex.quote(value)}" for name, value in variables),
        *traffic.coverage(export),
        f"To see that it took effect: {kind.proof}.",
        *export.notes,
        *([_COLONS] if kind.name == "aiter" and ":" in str(path) else []),
        *listing("Not in it", left_out, more or "", in_full=more is None),
    ]
    title = f"For {kind.audience} ({kind.name}, {len(export.held)} shapes):"
    return [title, *(f"  {line}" for line in details)]


def describe_exports(exports: list[PlannedExport], traffic: Traffic, more: str | None) -> list[str]:
    lines, missing = [], []
    for planned in exports:
        if obstacle := planned.obstacle():
            missing.append(f"No {planned.kind.name} export: {obstacle}.")
            continue
        assert planned.export
        if more and planned.export.left_out and not planned.export.held:
            reason = next(iter(planned.export.left_out.values()))
            missing.append(f"The {planned.kind.name} export holds no shape: {reason}. See {more}")
        else:
            lines += [
                "",
                *describe_export(planned.kind, planned.export, planned.path, traffic, more),
            ]
    return lines + ([""] if missing else []) + missing


def describe_other_shapes(rows: list[Tuned], exports: list[PlannedExport], more: str) -> list[str]:
    """Of the tuned shapes that the CSV has no row for."""
    held = {
        planned.kind.name: planned.export.held
        for planned in exports
        if planned.export and not planned.obstacle()
    }
    items = []
    for shape in (row.shape for row in rows if not has_key(row.shape)):
        names = " and ".join(name for name, shapes in held.items() if shape in shapes)
        items.append(f"{shape}: " + (f"exported as {names}" if names else "only in the journal"))
    return listing("Tuned, but beyond aiter's key and so not in the CSV", items, more)
