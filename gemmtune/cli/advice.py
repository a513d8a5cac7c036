"""Says which export is for which server, how to switch it on, and what it lacks."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gemmtune.cli.summary import listing
from gemmtune.gemm import Shape
from gemmtune.inputs.workload import Workload
from gemmtune.journal.state import State
from gemmtune.outcomes import Tuned
from gemmtune.outputs.beside import Offer
from gemmtune.outputs.export import Export, Format

_COLONS = "aiter splits the variable at colons, so first copy the file to a path with none."


@dataclass(frozen=True)
class Traffic:
    """The calls that a log counted."""

    calls: Mapping[Shape, int]
    untunable_calls: int = 0

    @classmethod
    def of(cls, state: State) -> "Traffic":
        started = state.started
        return cls(dict(zip(started.shapes, started.calls, strict=False)) if started else {})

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


def describe_offers(offers: list[Offer], traffic: Traffic, more: str | None) -> list[str]:
    lines, missing = [], []
    for offer in offers:
        if obstacle := offer.obstacle():
            missing.append(f"No {offer.kind.name} export: {obstacle}.")
            continue
        assert isinstance(offer.export, Export)
        if more and offer.export.left_out and not offer.export.held:
            reason = next(iter(offer.export.left_out.values()))
            missing.append(f"The {offer.kind.name} export holds no shape: {reason}. See {more}")
        else:
            lines += ["", *describe_export(offer.kind, offer.export, offer.path, traffic, more)]
    return lines + ([""] if missing else []) + missing


def whereabouts(rows: list[Tuned], offers: list[Offer], more: str) -> list[str]:
    """Of the tuned shapes that the CSV has no row for."""
    held = {
        offer.kind.name: offer.export.held
        for offer in offers
        if isinstance(offer.export, Export) and not offer.obstacle()
    }
    items = []
    for shape in (row.shape for row in rows if not row.shape.is_plain_linear):
        names = " and ".join(name for name, shapes in held.items() if shape in shapes)
        items.append(f"{shape}: " + (f"exported as {names}" if names else "only in the journal"))
    return listing("Tuned, but beyond aiter's key and so not in the CSV", items, more)
