"""The fewest further rows with which aiter's look-up finds each covered size's own solution."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gemmtune.choices import Range
from gemmtune.consumers.aiter.merge import SKINNY_M, AiterChoices
from gemmtune.consumers.aiter.padding import captured_sizes, padded_size, serving_row
from gemmtune.consumers.aiter.rows import Key, format_row, has_key, key_of
from gemmtune.gemm import Identity, Shape, Solution, SolutionId
from gemmtune.journal.records import Pick
from gemmtune.journal.state import State
from gemmtune.machine.aiter_generation import Generation
from gemmtune.sizes import Sizes


class CoveringRows(NamedTuple):
    key: Key  # the layer's, with m=1
    rows: dict[int, tuple[Solution, float]]  # by M, with the time
    sizes_served: int
    sizes_left_out: int

    def lines(self, libtype: str) -> Iterator[str]:
        before, after = self.key[:2], self.key[3:]
        for m, (solution, time_us) in sorted(self.rows.items()):
            yield format_row(Key._make((*before, m, *after)), libtype, Pick(solution, time_us))


def covering_rows(
    state: State,
    identity: Identity,
    table: Mapping[Key, SolutionId | None],
    others: Collection[Key],
    theirs: AiterChoices | None,
) -> list[CoveringRows]:
    """`table` has the file's rows so far, ours with their index. `others` were there before us."""
    if not state.table.covered_layers:
        return []
    indices: dict[Key, dict[int, SolutionId | None]] = defaultdict(dict)
    for key, index in table.items():
        indices[key._replace(m=1)][key.m] = index
    their_rows: dict[Key, set[int]] = defaultdict(set)
    for key in others:
        their_rows[key._replace(m=1)].add(key.m)
    # Both scale modes share one key. The one that was asked for goes last, and wins.
    asked = {each.layer for each in state.started.sizes} if state.started else set()
    layers = {
        key_of(identity, layer.one_token): (layer.one_token, ranges)
        for layer, ranges in sorted(
            state.table.ranges_between_rows().items(), key=lambda r: r[0] in asked
        )
        if has_key(layer.one_token)
    }
    pads = theirs is None or theirs.generation >= Generation.VARIABLE

    def stays_theirs(layer: Key, m: int) -> bool:
        """No range was timed against a row of somebody's, or against the skinny kernel."""
        if theirs and layer.preshuffled and theirs.generation < Generation.PRESHUFFLE_IN_KEY:
            return True
        if pads and layer in their_rows and (row := serving_row(m, layer.n, their_rows[layer])):
            return table.get(layer._replace(m=row)) is None
        return bool(theirs and m <= SKINNY_M and theirs.runs_skinny_kernel(layer._replace(m=m)))

    return [
        _rows_of_layer(key, layer, ranges, indices[key], partial(stays_theirs, key), pads)
        for key, (layer, ranges) in sorted(layers.items())
    ]


def _rows_of_layer(
    key: Key,
    layer: Shape,
    entries: Iterable[Range],
    indices: dict[int, SolutionId | None],
    stays_theirs: Callable[[int], bool],
    pads: bool,
) -> CoveringRows:
    covered = {m: (each.choice.solution, us) for each in entries for m, us in each.times_us()}
    wanted = {m: row for m, row in covered.items() if m not in indices and not stays_theirs(m)}
    rows, missed = {}, len(covered) - len(wanted)

    def captures_stranger(row: int) -> bool:
        """aiter would run its solution, unchecked, at a size that it was not chosen for."""
        below = captured_sizes(replace(layer, m=row)) & Sizes.between(1, row)
        nearer = (m for m in below if m not in wanted and m not in indices)
        return any(padded_size(m) == row or padded_size(m) not in indices for m in nearer)

    for m in sorted(wanted, reverse=True):  # a row serves smaller sizes, so those come after it
        serving = serving_row(m, layer.n, indices) if pads else None
        if serving and indices[serving] == wanted[m][0].index:
            continue
        is_padded_to = m % 16 == 0 or m < 16
        if pads and is_padded_to and captures_stranger(m):
            missed += 1
        else:
            rows[m], indices[m] = wanted[m], wanted[m][0].index
    return CoveringRows(key, rows, len(covered) - missed, missed)
