"""Says which export is for which server, how to switch it on, and what it lacks."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gemmtune.consumers.aiter.rows import has_key
from gemmtune.consumers.consumer import Export, Format
from gemmtune.exports.publisher import WrittenExport
from gemmtune.gemm import Shape
from gemmtune.inputs.workload import Workload
from gemmtune.journal.records import Tuned
from gemmtune.journal.state import State
from gemmtune.plural import counted
from gemmtune.report.serving import served_shapes
from gemmtune.report.unsafe import unsafe_rows_warning
from gemmtune.report.wording import LISTED, listing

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
    state: State, kind: Format, export: Export, path: Path, traffic: Traffic, more: str | None
) -> list[str]:
    """`more` is the command that lists all that is left out, or None to do so here."""
    listed = partial(listing, more=more or "", most=_most(more))
    proof = export.copy_step.proof if export.copy_step else kind.proof
    details = [
        *_commands(kind, export, path),
        *traffic.coverage(export),
        f"To see that it took effect: {proof}.",
    ]
    if kind.name == "aiter" and state.identity and state.identity.backend != "hipblaslt":
        details = []  # the variable would replace aiter's tables with rows that match nothing
    details += [
        *export.notes,
        *([_COLONS] if kind.name == "aiter" and ":" in str(path) and not export.copy_step else []),
        *listed("In it, but not counted", _with_reasons(export.unserved)),
        *listed("Not in it", _with_reasons(export.left_out)),
    ]
    further = f" and {counted(export.covered_sizes, 'further size')}" * bool(export.covered_sizes)
    title = f"For {kind.audience} ({kind.name}, {counted(len(export.held), 'shape')}{further}):"
    return [*_unsafe_rows_warning(export, more), title, *(f"  {line}" for line in details)]


def describe_exports(
    state: State, exports: Sequence[WrittenExport], traffic: Traffic, more: str | None
) -> list[str]:
    lines, missing = [], []
    for written in exports:
        kind, export = written.kind, written.export
        if obstacle := written.obstacle:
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
            lines += ["", *describe_export(state, kind, export, written.path, traffic, more)]
    return lines + ([""] if missing else []) + missing


def describe_other_shapes(
    rows: list[Tuned], exports: Sequence[WrittenExport], more: str
) -> list[str]:
    """Of the tuned shapes that the CSV has no row for."""
    held, items = served_shapes(exports), []
    for shape in (row.shape for row in rows if not has_key(row.shape)):
        names = " and ".join(name for name, shapes in held.items() if shape in shapes)
        items.append(f"{shape}: " + (f"exported as {names}" if names else "only in the journal"))
    return listing("Tuned, but beyond aiter's key and so not in the CSV", items, more)


def _commands(kind: Format, export: Export, path: Path) -> list[str]:
    if export.copy_step:
        return [shlex.join(["cp", "--backup=numbered", str(path), str(export.copy_step.target)])]
    return [f"export {name}={shlex.quote(value)}" for name, value in kind.variables(path).items()]


def _unsafe_rows_warning(export: Export, more: str | None) -> list[str]:
    return unsafe_rows_warning(export.unsafe_rows, more or "", _most(more))


def _most(more: str | None) -> int | None:
    return None if more is None else LISTED


def _with_reasons(reasons: Mapping[Shape, str]) -> list[str]:
    return [f"{shape}: {reason}" for shape, reason in reasons.items()]
