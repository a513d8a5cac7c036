"""Chooses one solution for each key of a format, although several shapes may share a key."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from gemmtune.choices import Choice, ChoiceTable, Range
from gemmtune.consumers.consumer import Export
from gemmtune.consumers.range_entries import range_entries
from gemmtune.gemm import Shape
from gemmtune.journal.state import State
from gemmtune.layers import Layer, coverable_size


@dataclass(frozen=True)
class Entry:
    shapes: list[Shape]
    choice: Choice


@dataclass(frozen=True)
class Entries:
    by_key: dict[str, Entry]
    left_out: dict[Shape, str]
    own_keys: Callable[[], Iterable[str]]
    ranges: list[Range]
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
        needs_bytes = [entry.choice.workspace_bytes for entry in self.by_key.values()]
        needs_bytes += (entry.choice.workspace_bytes for entry in self.ranges)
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
    rejected = (each.shape for each in state.rejections() if not _is_covered(each.shape, state))
    for shape in dict.fromkeys([*state.results, *asked, *rejected]):
        if reason := why_not_held(shape):
            left_out[shape] = reason
        else:
            sharing[key_of(shape)].append(shape)
    by_key = {}
    for key, shapes in sharing.items():
        try:
            choice = _common_choice(state.table, shapes, limit_bytes)
            if int(choice.solution.index) < lowest_index:
                raise _NoEntryError(f"its reader drops solution {choice.solution.index}")
            by_key[key] = Entry(shapes, choice)
        except _NoEntryError as error:
            left_out.update(dict.fromkeys(shapes, str(error)))
    tuned_yet_left_out = {shape: why for shape, why in left_out.items() if state.table.row(shape)}

    def is_held(layer: Layer) -> bool:
        return with_ranges and not why_not_held(layer.one_token)

    def is_usable(choice: Choice) -> bool:
        return choice.workspace_bytes < limit_bytes and int(choice.solution.index) >= lowest_index

    def own_keys() -> Iterator[str]:
        yield from sharing
        for layer in filter(is_held, state.table.covered_layers):
            yield from (key_of(layer.at(m)) for m in state.table.ever_covered(layer))

    keyed = (shape for shapes in sharing.values() for shape in shapes)
    ranges = range_entries(state.table, is_held, key_of, is_usable, keyed)
    return Entries(by_key, tuned_yet_left_out, own_keys, *ranges, limit_bytes)


def _is_covered(shape: Shape, state: State) -> bool:
    return (size := coverable_size(shape)) is not None and bool(state.table.all_ranges(size[0]))


def _common_choice(table: ChoiceTable, shapes: list[Shape], limit_bytes: float) -> Choice:
    by_shape = []
    for shape in shapes:
        row = table.row(shape)
        if row is None:
            raise _NoEntryError(f"it shares its key with {shape}, which has no row")
        if len(shapes) > 1 and not row.winner.proof.is_audited:
            raise _NoEntryError(f"several shapes share its key, and {shape} was not audited")
        choices = [
            choice for choice in table.row_choices(shape) if choice.workspace_bytes < limit_bytes
        ]
        if not choices:
            limit = f"{limit_bytes / 2**20:g} MiB"
            raise _NoEntryError(f"no safe solution for {shape} needs less workspace than {limit}")
        if len(shapes) == 1:
            return choices[0]  # in the tuner's order, in which a tie has been settled already
        by_shape.append({choice.solution.index: choice for choice in reversed(choices)})
    common = [index for index in by_shape[0] if all(index in each for each in by_shape)]
    if not common:
        names = "; ".join(map(str, shapes))
        raise _NoEntryError(
            f"no one solution was audited for all the shapes that share its key: {names}"
        )
    best = min(common, key=lambda index: sum(each[index].time_us for each in by_shape))
    most_bytes = max(each[best].workspace_bytes for each in by_shape)
    return replace(by_shape[0][best], workspace_bytes=most_bytes)
