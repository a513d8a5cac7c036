"""Says which export is for which server, how to switch it on, and what it lacks."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gemmtune.cli.summary import listing
from gemmtune.gemm import Shape
from gemmtune.journal.state import State
from gemmtune.outputs.beside import Offer
from gemmtune.outputs.export import Export, Format


@dataclass(frozen=True)
class Traffic:
    """The calls that a log counted."""

    calls: Mapping[Shape, int]
    untunable_calls: int = 0

    @classmethod
    def of(cls, state: State) -> "Traffic":
        started = state.started
        return cls(dict(zip(started.shapes, started.calls, strict=False)) if started else {})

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
        *listing("Not in it", left_out, more or "", in_full=more is None),
    ]
    title = f"For {kind.audience} ({kind.name}, {len(export.held)} shapes):"
    return [title, *(f"  {line}" for line in details)]


def describe_offers(offers: list[Offer], traffic: Traffic, more: str | None) -> list[str]:
    lines, missing = [], []
    for offer in offers:
        if obstacle := offer.obstacle():
            missing.append(f"No {offer.kind.name} export: {obstacle}.")
        else:
            assert isinstance(offer.export, Export)
            lines += ["", *describe_export(offer.kind, offer.export, offer.path, traffic, more)]
    return lines + ([""] if missing else []) + missing
