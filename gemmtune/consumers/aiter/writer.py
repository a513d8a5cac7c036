"""One table for aiter, whose variable replaces its shipped tables and refuses a repeated key."""

from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from pathlib import Path

from gemmtune.consumers.aiter import shipped_tables as installed
from gemmtune.consumers.aiter.covering_rows import covering_rows
from gemmtune.consumers.aiter.merge import AiterChoices, merge
from gemmtune.consumers.aiter.notes import cautions, merged_note, unmerged_notes, why_servers_miss
from gemmtune.consumers.aiter.others_rows import (
    quarantine_ids,
    safe_rows_of_others,
    takes_shipped_row,
    takes_your_row,
)
from gemmtune.consumers.aiter.rows import (
    COLUMNS,
    HEADER,
    Cells,
    Key,
    format_row,
    has_key,
    join_cells,
    key_of,
    layer_then_m,
    split_cells,
)
from gemmtune.consumers.aiter.shipped_tables import RowsByKey, keyed_rows
from gemmtune.consumers.aiter.tuned_csv import CsvRow
from gemmtune.consumers.consumer import (
    CopyStep,
    Export,
    ExportOptions,
    Format,
    UnsafeRows,
    identity_of,
)
from gemmtune.errors import InputError
from gemmtune.gemm import Identity, Shape
from gemmtune.journal.records import Tuned
from gemmtune.journal.state import State
from gemmtune.machine.aiter_generation import FIXED_TABLE, Generation, generation_of
from gemmtune.machine.aiter_package import aiter_folder, tables_fingerprint
from gemmtune.shape_features import AITER_FEATURES, describe_features, lacking
from gemmtune.text.decoding import decode_lines, read_bytes

_PROOF_BY_INDEX = "with HIPBLASLT_LOG_MASK=32, each call's --solution_index is its row's solidx"


def _render(state: State, options: ExportOptions) -> Export:
    identity = identity_of(state, only_hipblaslt=False)
    winners, left_out = _winners(state, identity)
    our_lines = {key: format_row(key, identity.backend, row.winner) for key, row in winners.items()}
    in_output = _other_lines(options.output, identity, set(our_lines.values()))
    yours = safe_rows_of_others(state, identity, _cells_by_key(in_output))
    for key in yours.keys() & winners.keys():
        left_out[winners.pop(key).shape] = "the tuned CSV has a row for it that is not ours"

    aiter = aiter_folder() if identity.backend == "hipblaslt" else None
    copy_step, theirs = None, None
    if aiter is None:
        others, columns = yours, list(COLUMNS)
        lines = {key: our_lines[key] for key in winners} | _as_lines(yours, columns)
        notes = unmerged_notes(identity, [row.shape for row in winners.values()])
    else:
        theirs, notes = _aiter_choices(state, identity, aiter, yours)
        contested = dict(winners)
        for key, row in contested.items():
            if reason := theirs.why_it_stays(key, row, options.min_improvement_pct):
                left_out[winners.pop(key).shape] = reason
        table = merge(
            theirs,
            {key: _cells_of(our_lines[key]) for key in winners},
            contested.keys() - winners.keys(),
        )
        if theirs.generation < Generation.GFX_IN_KEY:
            table = _one_gfx_a_key(table, identity.gfx)
        if theirs.generation is Generation.NO_VARIABLE:
            copy_step = CopyStep(aiter / FIXED_TABLE, _PROOF_BY_INDEX)
        shipped_columns = (name for cells in theirs.shipped.values() for name in cells)
        columns = list(dict.fromkeys([*COLUMNS, *shipped_columns]))
        others, lines = theirs.table, _as_lines(table, columns)

    covering = covering_rows(
        state,
        identity,
        {key: winners[key].solution.index if key in winners else None for key in lines},
        others.keys(),
        theirs,
    )
    if left_out_sizes := sum(each.sizes_left_out for each in covering):
        notes.append(f"At {left_out_sizes:,} covered sizes, aiter's own choice or yours stays.")

    def all_lines() -> Iterator[str]:
        yield ",".join(columns)
        for key in sorted(lines, key=lambda key: (key.gfx, key.cu_num, layer_then_m(key))):
            yield lines[key]
        further_cells = ",0" * (len(columns) - len(COLUMNS))
        for each in covering:
            yield from (line + further_cells for line in each.lines(identity.backend))

    def own_keys() -> Iterator[Key]:
        yield from (*lines, *(key_of(identity, shape) for shape in state.results))
        for layer in state.table.covered_layers:
            key = key_of(identity, layer.one_token)
            yield from (key._replace(m=m) for m in state.table.ever_covered(layer))

    shapes = [row.shape for row in winners.values()]
    unserved = {shape: reason for shape in shapes if (reason := why_servers_miss(shape))}
    unsafe_rows = _unsafe_rows(state, identity, options.output, in_output)
    for_this_gfx = [cells for key, cells in others.items() if key.gfx == identity.gfx]
    return Export(
        all_lines,
        held=set(shapes) - unserved.keys(),
        left_out=left_out,
        own_keys=own_keys,
        notes=notes + cautions(identity, shapes),
        others_kernels={cells.get("kernelName", "") for cells in for_this_gfx},
        others_indices={int(c["solidx"]) for c in for_this_gfx if c["libtype"] == "hipblaslt"},
        unserved=unserved,
        unsafe_rows=unsafe_rows,
        copy_step=copy_step,
        covered_sizes=sum(each.sizes_served for each in covering),
    )


def _winners(state: State, identity: Identity) -> tuple[dict[Key, Tuned], dict[Shape, str]]:
    asked = set(state.started.shapes if state.started else ())
    winners: dict[Key, Tuned] = {}
    left_out = {}
    for row in sorted(state.row_results(), key=lambda row: row.shape in asked):
        if not has_key(row.shape):
            missing = describe_features(row.shape, lacking(row.shape, AITER_FEATURES))
            kind = f"cannot hold {' or '.join(missing)}"
            why = kind if row.shape.is_plain_linear else "is one packed TN product"
            left_out[row.shape] = f"aiter's key {why}"
            continue
        key = key_of(identity, row.shape)
        if key in winners:
            left_out[winners[key].shape] = "the other kind of scale has the same key"
        winners[key] = row
    return winners, left_out


def _other_lines(output: Path, identity: Identity, ours: Collection[str]) -> dict[Key, CsvRow]:
    if not output.exists():
        return {}
    # Our own lines need no parsing. Blanks in their place keep the others' numbers.
    lines = ["" if line in ours else line for line in decode_lines(output, read_bytes(output))]
    return dict(keyed_rows(output, lines, identity.gfx))


def _unsafe_rows(
    state: State, identity: Identity, output: Path, rows: dict[Key, CsvRow]
) -> UnsafeRows | None:
    descriptions = [
        f"line {rows[key].line}, M={key.m} N={key.n} K={key.k}: "
        f"solution {rows[key].cells['solidx']}, quarantined as {entry_id}"
        for key, entry_id in quarantine_ids(state, identity, _cells_by_key(rows)).items()
    ]
    return UnsafeRows(output, descriptions) if descriptions else None


def _aiter_choices(
    state: State, identity: Identity, aiter: Path, yours: RowsByKey
) -> tuple[AiterChoices, list[str]]:
    generation, hip_version = generation_of(aiter), state.torch.hip if state.torch else None
    shipped = safe_rows_of_others(state, identity, installed.shipped_rows(aiter, identity))
    shipped = {key: row for key, row in shipped.items() if takes_shipped_row(generation, row)}
    sglang = {}
    if generation >= Generation.VARIABLE:  # through which SGLang adds its rows
        sglang = installed.sglang_rows(aiter, shipped, identity.gfx, hip_version)
        sglang = safe_rows_of_others(state, identity, sglang)
    taken = {
        key: row for key, row in yours.items() if takes_your_row(generation, identity, key, row)
    }
    table = taken | shipped | sglang
    notes = [merged_note(aiter, generation, len(shipped), len(sglang))]
    if hidden := sum(table[key] != cells for key, cells in taken.items()):
        notes.append(f"{hidden} rows of the tuned CSV that are not ours yield to shipped ones.")
    if refused := len(yours) - len(taken):
        notes.append(
            f"{refused} rows of the tuned CSV that are not ours are left out, "
            "since this aiter is too old to read them rightly."
        )
    return AiterChoices(table, shipped, tables_fingerprint(aiter), generation), notes


def _one_gfx_a_key(table: RowsByKey, gfx: str) -> RowsByKey:
    """For an aiter to which another architecture's row would be the same key again."""
    kept: dict[Key, Key] = {}
    for key in sorted(table, key=lambda key: key.gfx != gfx):
        kept.setdefault(key._replace(gfx=gfx), key)
    return {key: table[key] for key in kept.values()}


def _cells_by_key(rows: dict[Key, CsvRow]) -> RowsByKey:
    return {key: row.cells for key, row in rows.items()}


def _cells_of(line: str) -> Cells:
    return dict(zip(COLUMNS, split_cells(line), strict=True))


def _as_lines(table: RowsByKey, columns: list[str]) -> dict[Key, str]:
    lines = {}
    for key, cells in table.items():
        keyed = cells | dict(zip(COLUMNS, map(str, key), strict=False))
        lines[key] = join_cells(keyed.get(name, "0") for name in columns)
    return lines


def _keys_in(lines: list[str]) -> set[Hashable] | None:
    with suppress(InputError):
        if lines[0].startswith(HEADER):
            return {key for key, _ in keyed_rows(Path(), lines, "")}
    return None


FORMAT = Format(
    "aiter",
    "aiter: SGLang, and vLLM on gfx950",
    "aiter.csv",
    _render,
    _keys_in,
    lambda path: {"AITER_CONFIG_GEMM_BF16": str(path)},
    proof="with AITER_LOG_TUNED_CONFIG=1, aiter logs 'libtype is hipblaslt' for each hit",
)
