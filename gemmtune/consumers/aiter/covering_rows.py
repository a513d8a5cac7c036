"""Finds the fewest further rows with which aiter's look-up gives each covered size its solution."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from gemmtune.choices import Range
from gemmtune.consumers.aiter.forbidden_rows import layers_with_key
from gemmtune.consumers.aiter.merge import SKINNY_M, AiterChoices
from gemmtune.consumers.aiter.padding import PADDED, padded_size, serving_row, smaller_routed_sizes
from gemmtune.consumers.aiter.rows import KEY_RULE, Key, format_row, key_of
from gemmtune.consumers.forbidden_entries import forbidden_call, verdicts_about
from gemmtune.consumers.lookup import EXACT
from gemmtune.gemm import Identity, Solution, SolutionId
from gemmtune.journal.state import State
from gemmtune.layers import Layer
from gemmtune.machine.aiter_generation import Generation
from gemmtune.verdicts import Verdicts


class CoveringRows(NamedTuple):
    """These are the rows that one layer's ranges add to the file."""

    layer_key: Key  # without its M
    rows: dict[int, tuple[Solution, float]]  # by M, with the time
    sizes_served: int
    sizes_left_out: int

    def lines(self, libtype: str) -> Iterator[str]:
        for m, (solution, time_us) in sorted(self.rows.items()):
            yield format_row(self.layer_key.with_m(m), libtype, solution, time_us)


def covering_rows(
    state: State,
    identity: Identity,
    table: Mapping[Key, SolutionId | None],
    others: Collection[Key],
    theirs: AiterChoices | None,
) -> list[CoveringRows]:
    """Returns the rows to add for each covered layer.

    `table` has the file's rows so far, ours with their solution. `others` were there before us.
    """
    if not state.table.covered_layers:
        return []
    in_file: dict[Key, dict[int, SolutionId | None]] = defaultdict(dict)
    for key, solution_id in table.items():
        in_file[key.without_m()][key.m] = solution_id
    their_rows: dict[Key, set[int]] = defaultdict(set)
    for key in others:
        their_rows[key.without_m()].add(key.m)

    # Both scale modes share one key. The one that was asked for goes last, and wins.
    asked = {each.layer for each in state.started.sizes} if state.started else set()
    ranges = state.table.ranges_between_rows()
    layers = {
        key_of(identity, layer.one_token).without_m(): layer
        for layer in sorted(ranges, key=lambda layer: layer in asked)
        if KEY_RULE.holds_layer(layer)
    }
    pads = theirs is None or theirs.generation >= Generation.VARIABLE

    def stays_theirs(layer_key: Key, m: int) -> bool:
        """Says whether somebody's row or the skinny kernel serves M. No range raced those."""
        if theirs and layer_key.preshuffled and theirs.generation < Generation.PRESHUFFLE_IN_KEY:
            return True
        if pads and (row := serving_row(m, layer_key.n, their_rows[layer_key])):
            return table.get(layer_key.with_m(row)) is None
        return bool(theirs and m <= SKINNY_M and theirs.runs_skinny_kernel(layer_key.with_m(m)))

    return [
        _rows_of_layer(
            layer_key,
            layer,
            ranges[layer],
            in_file[layer_key],
            stays_theirs=partial(stays_theirs, layer_key),
            pads=pads,
            verdicts=state.verdicts,
        )
        for layer_key, layer in sorted(layers.items())
    ]


def _rows_of_layer(
    layer_key: Key,
    layer: Layer,
    ranges: Iterable[Range],
    in_file: dict[int, SolutionId | None],
    *,
    stays_theirs: Callable[[int], bool],
    pads: bool,
    verdicts: Verdicts,
) -> CoveringRows:
    """Returns one layer's further rows, and adds each to `in_file`, which is keyed by M."""
    covered = {m: (each.choice.solution, us) for each in ranges for m, us in each.times_us()}
    wanted = {m: row for m, row in covered.items() if m not in in_file and not stays_theirs(m)}
    rows, missed = {}, len(covered) - len(wanted)
    lookup, sharing_layers = PADDED if pads else EXACT, layers_with_key(layer_key)

    def captures_stranger(row: int) -> bool:
        """Says whether aiter would run the row, unchecked, at a size that it was not chosen for."""
        is_padded_to = row % 16 == 0 or row < 16
        if not (pads and is_padded_to):
            return False
        below = smaller_routed_sizes(layer.at(row))
        strangers = (m for m in below if m not in wanted and m not in in_file)
        return any(padded_size(m) == row or padded_size(m) not in in_file for m in strangers)

    for m in sorted(wanted, reverse=True):  # a row serves smaller sizes, so those come after it
        solution, _ = wanted[m]
        serving = lookup.serving_entry(layer, m, in_file)
        if serving and in_file[serving] == solution.index:
            continue
        if captures_stranger(m):
            missed += 1
            continue
        in_file[m] = solution.index
        if forbidden_call(lookup, sharing_layers, m, in_file, verdicts_about(verdicts, solution)):
            del in_file[m]
            missed += 1
        else:
            rows[m] = wanted[m]
    return CoveringRows(layer_key, rows, sizes_served=len(covered) - missed, sizes_left_out=missed)
