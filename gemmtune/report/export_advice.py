"""Says which export is for which server, how to switch it on, and what it lacks."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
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
    listed = partial(listing, more=more or "", in_full=more is None)
    proof = export.copy_step.proof if export.copy_step else kind.proof
    details = [
        *_commands(kind, export, path),
        *traffic.coverage(export),
        f"To see that it took effect: {proof}.",
        *export.notes,
        *([_COLONS] if kind.name == "aiter" and ":" in str(path) and not export.copy_step else []),
        *listed("In it, but not counted", _with_reasons(export.unserved)),
        *listed("Not in it", _with_reasons(export.left_out)),
    ]
    further = f" and {export.covered_sizes:,} further sizes" * bool(export.covered_sizes)
    title = f"For {kind.audience} ({kind.name}, {len(export.held)} shapes{further}):"
    return [*_unsafe_rows_warning(export, more), title, *(f"  {line}" for line in details)]


def describe_exports(exports: list[PlannedExport], traffic: Traffic, more: str | None) -> list[str]:
    lines, missing = [], []
    for planned in exports:
        kind, export = planned.kind, planned.export
        if obstacle := planned.obstacle():
            missing += _unsafe_rows_warning(export, more) if export else []
            missing.append(f"No {kind.name} export: {obstacle}.")
            continue
        assert export
        # With unsafe rows in the output, the export is what to serve in its place.
        reason = next(iter({**export.unserved, **export.left_out}.values()), None)
        if more and reason and not export.held and not export.unsafe_rows:
            verb = "serves" if export.unserved else "holds"
            missing.append(f"The {kind.name} export {verb} no shape: {reason}. See {more}")
        else:
            lines += ["", *describe_export(kind, export, planned.path, traffic, more)]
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


def _commands(kind: Format, export: Export, path: Path) -> list[str]:
    if export.copy_step:
        return [shlex.join(["cp", "--backup=numbered", str(path), str(export.copy_step.target)])]
    return [f"export {name}={shlex.quote(value)}" for name, value in kind.variables(path).items()]


def _unsafe_rows_warning(export: Export, more: str | None) -> list[str]:
    if export.unsafe_rows is None:
        return []
    title = (
        f"WARNING: do not serve {export.unsafe_rows.file} as it is. Serve the aiter export, "
        "which leaves out its rows that name a quarantined kernel"
    )
    return listing(title, list(export.unsafe_rows.descriptions), more or "", in_full=more is None)


def _with_reasons(reasons: Mapping[Shape, str]) -> list[str]:
    return [f"{shape}: {reason}" for shape, reason in reasons.items()]
