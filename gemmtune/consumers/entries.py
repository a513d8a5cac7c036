"""Chooses one solution for each key of a format, although several shapes may share a key."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from gemmtune.consumers.consumer import Export
from gemmtune.consumers.range_entries import RangeEntry, range_entries
from gemmtune.gemm import Shape
from gemmtune.journal.records import TORCH_WORKSPACE_LIMITS_BYTES, Covered, Pick, TorchBuild, Tuned
from gemmtune.journal.state import State


@dataclass(frozen=True)
class Entry:
    shapes: list[Shape]
    pick: Pick


@dataclass(frozen=True)
class Entries:
    by_key: dict[str, Entry]
    left_out: dict[Shape, str]
    own_keys: Callable[[], Iterable[str]]
    ranges: list[RangeEntry]
    sizes_left_out: int
    limit_bytes: float = math.inf

    def export(self, lines: Callable[[], Iterable[str]], *notes: str) -> Export:
        held = {shape for entry in self.by_key.values() for shape in entry.shapes}
        notes += self._workspace_notes()
        if self.sizes_left_out:
            notes += (
                f"{self.sizes_left_out:,} covered sizes have no entry: layers that share their "
                "keys have other solutions there, or this file cannot name the solution.",
            )
        sizes = sum(len(entry.sizes) for entry in self.ranges)
        return Export(lines, held, self.left_out, self.own_keys, notes, covered_sizes=sizes)

    def _workspace_notes(self) -> tuple[str, ...]:
        needs_bytes = [entry.pick.workspace_bytes for entry in self.by_key.values()]
        needs_bytes += (entry.covered.workspace_bytes for entry in self.ranges)
        most_bytes = max(needs_bytes, default=0)
        if not most_bytes or self.limit_bytes == math.inf:
            return ()
        return (
            f"It needs a workspace of {most_bytes // 1024 + 1} KiB, and was made for "
            f"{self.limit_bytes // 1024:.0f} KiB. Do not set HIPBLASLT_WORKSPACE_SIZE or "
            "CUBLASLT_WORKSPACE_SIZE below the first figure.",
        )


class _NoEntryError(Exception):
    pass


def choose_entries(
    state: State,
    why_not_held: Callable[[Shape], str | None],
    key_of: Callable[[Shape], str],
    limit_bytes: float = math.inf,
    lowest_index: int = 0,
    with_ranges: bool = True,
) -> Entries:
    """A shape with no row still counts: the server runs it, and its key would serve it."""
    sharing, left_out = defaultdict(list), {}
    asked = state.started.shapes if state.started else ()
    spans = {covered.shape for covered in state.coverage.records()}
    rejected = (shape for shape in state.rejected if shape not in spans)
    for shape in dict.fromkeys([*state.results, *asked, *rejected]):
        if reason := why_not_held(shape):
            left_out[shape] = reason
        else:
            sharing[key_of(shape)].append(shape)
    by_key = {}
    for key, shapes in sharing.items():
        try:
            pick = _common_pick(state, shapes, limit_bytes)
            if pick.solution.index < lowest_index:
                raise _NoEntryError(f"its reader drops solution {pick.solution.index}")
            by_key[key] = Entry(shapes, pick)
        except _NoEntryError as error:
            left_out.update(dict.fromkeys(shapes, str(error)))
    tuned_yet_left_out = {shape: why for shape, why in left_out.items() if state.row(shape)}

    def is_held(layer: Shape) -> bool:
        return with_ranges and not why_not_held(layer)

    def is_usable(covered: Covered) -> bool:
        return covered.workspace_bytes < limit_bytes and covered.solution.index >= lowest_index

    def own_keys() -> Iterator[str]:
        yield from sharing
        for layer in filter(is_held, state.coverage.by_layer):
            yield from (key_of(replace(layer, m=m)) for m in state.coverage.ever_covered(layer))

    keyed = (shape for shapes in sharing.values() for shape in shapes)
    ranges = range_entries(state, is_held, key_of, is_usable, keyed)
    return Entries(by_key, tuned_yet_left_out, own_keys, *ranges, limit_bytes)


def _common_pick(state: State, shapes: list[Shape], limit_bytes: float) -> Pick:
    by_shape = []
    for shape in shapes:
        row = state.row(shape)
        if row is None:
            raise _NoEntryError(f"it shares its key with {shape}, which has no row")
        if len(shapes) > 1 and not row.audit.wanted:
            raise _NoEntryError(f"several shapes share its key, and {shape} was not audited")
        picks = [pick for pick in usable_picks(state, row) if pick.workspace_bytes < limit_bytes]
        if not picks:
            limit = f"{limit_bytes / 2**20:g} MiB"
            raise _NoEntryError(f"no safe solution for {shape} needs less workspace than {limit}")
        if len(shapes) == 1:
            return picks[0]  # in the tuner's order, in which a tie has been settled already
        by_shape.append({pick.solution.index: pick for pick in reversed(picks)})
    common = [index for index in by_shape[0] if all(index in each for each in by_shape)]
    if not common:
        names = "; ".join(map(str, shapes))
        raise _NoEntryError(
            f"no one solution was audited for all the shapes that share its key: {names}"
        )
    best = min(common, key=lambda index: sum(each[index].time_us for each in by_shape))
    most_bytes = max(each[best].workspace_bytes for each in by_shape)
    return replace(by_shape[0][best], workspace_bytes=most_bytes)


def usable_picks(state: State, row: Tuned) -> list[Pick]:
    """The safe picks for the row's very size, the best first.

    Only the winner is known to be supported at the sizes that aiter pads to the row.
    """
    picks, default = [row.winner, *row.small_workspace], row.default
    if row.exact_size:
        picks = [row.exact_size, *sorted(picks, key=lambda pick: pick.time_us)]
    if default and default.time_us and not default.flaw and default.workspace_bytes is not None:
        picks.append(Pick(default.solution, default.time_us, default.workspace_bytes))
    picks += row.also_safe
    return [pick for pick in picks if state.allows(row.shape, pick.solution)]


def torch_workspace_bytes(build: TorchBuild | None) -> int:
    """A solution must need less than this. An unknown torch is taken for a recent one."""
    if build and build.workspace_bytes is not None:
        return build.workspace_bytes
    recent_bytes, older_bytes = TORCH_WORKSPACE_LIMITS_BYTES
    return older_bytes if build and build.release < (2, 6) else recent_bytes
