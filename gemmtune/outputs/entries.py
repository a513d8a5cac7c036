"""Chooses one solution for each key of a format, although several shapes may share a key."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

from gemmtune.gemm import Shape
from gemmtune.journal.state import State
from gemmtune.outcomes import Pick, Tuned
from gemmtune.outputs.export import Export


@dataclass(frozen=True)
class Entry:
    shapes: list[Shape]
    pick: Pick


@dataclass(frozen=True)
class Entries:
    by_key: dict[str, Entry]
    left_out: dict[Shape, str]
    own_keys: Collection[str]

    def export(self, lines: list[str], *notes: str) -> Export:
        held = {shape for entry in self.by_key.values() for shape in entry.shapes}
        return Export("\n".join([*lines, ""]), held, self.left_out, self.own_keys, notes)


def choose_entries(
    state: State,
    why_not_held: Callable[[Shape], str | None],
    key_of: Callable[[Shape], str],
    limit_bytes: float = math.inf,
    lowest_index: int = 0,
) -> Entries:
    """A shape with no row still counts: the server runs it, and its key would serve it."""
    sharing, left_out = defaultdict(list), {}
    asked = state.started.shapes if state.started else ()
    for shape in dict.fromkeys([*state.results, *asked, *state.rejected]):
        if reason := why_not_held(shape):
            left_out[shape] = reason
        else:
            sharing[key_of(shape)].append(shape)
    by_key = {}
    for key, shapes in sharing.items():
        choice = _common_pick(state, shapes, limit_bytes)
        if isinstance(choice, str):
            left_out.update(dict.fromkeys(shapes, choice))
        elif choice.solution.index < lowest_index:
            reason = f"its reader drops solution {choice.solution.index}"
            left_out.update(dict.fromkeys(shapes, reason))
        else:
            by_key[key] = Entry(shapes, choice)
    return Entries(by_key, {s: why for s, why in left_out.items() if state.row(s)}, set(sharing))


def _common_pick(state: State, shapes: list[Shape], limit_bytes: float) -> Pick | str:
    offers = []
    for shape in shapes:
        row = state.row(shape)
        if row is None:
            return f"it shares its key with {shape}, which has no row"
        if len(shapes) > 1 and not row.audit_wanted:
            return f"several shapes share its key, and {shape} was not audited"
        picks = [pick for pick in standing_picks(state, row) if pick.workspace_bytes < limit_bytes]
        if not picks:
            limit = f"{limit_bytes / 2**20:g} MiB"
            return f"no safe solution for {shape} needs less workspace than {limit}"
        if len(shapes) == 1:
            return picks[0]  # the election's order, in which a tie has been settled already
        offers.append({pick.solution.index: pick for pick in reversed(picks)})
    common = [index for index in offers[0] if all(index in offer for offer in offers)]
    if not common:
        names = "; ".join(map(str, shapes))
        return f"no one solution was audited for all the shapes that share its key: {names}"
    return offers[0][min(common, key=lambda index: sum(each[index].time_us for each in offers))]


def picks_of(row: Tuned) -> list[Pick]:
    """The winner, the lean picks and the default, as far as they passed at the time."""
    picks = [Pick(row.solution, row.time_us, row.workspace_bytes), *row.lean]
    # The default is timed only once it has passed its check and its audit.
    default_bytes = row.default_workspace_bytes
    if row.default and row.default_time_us and not row.default_flaw and default_bytes is not None:
        picks.append(Pick(row.default, row.default_time_us, default_bytes))
    return picks


def standing_picks(state: State, row: Tuned) -> list[Pick]:
    return [pick for pick in picks_of(row) if state.allows(row.shape, pick.solution)]
