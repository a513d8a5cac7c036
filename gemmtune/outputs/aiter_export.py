"""One table for aiter, whose variable replaces its shipped tables and refuses a repeated key."""

import csv
from collections.abc import Hashable
from pathlib import Path

from gemmtune.gemm import Identity, Scale, Shape, kernel_id
from gemmtune.inputs.aiter_package import aiter_folder, tables_fingerprint
from gemmtune.journal.state import State
from gemmtune.outcomes import Tuned
from gemmtune.outputs import aiter_installed as installed
from gemmtune.outputs.aiter_installed import Cells, Table
from gemmtune.outputs.aiter_merge import Incumbents, merge
from gemmtune.outputs.aiter_rows import (
    COLUMNS,
    HEADER,
    Key,
    TunedRow,
    format_row,
    join_cells,
    key_of,
    layer_then_m,
)
from gemmtune.outputs.export import Export, Format, NotApplicableError, Terms
from gemmtune.outputs.torch_release import latest_build


def _render(state: State, terms: Terms) -> Export:
    identity = state.identity
    if identity is None:
        raise NotApplicableError("nothing has been tuned yet")
    winners, left_out = _winners(state, identity)
    own_keys = {key_of(identity, shape) for shape in state.results}
    our_lines = {
        key: format_row(key, identity.backend, TunedRow(row.shape, row.solution, row.time_us))
        for key, row in winners.items()
    }
    yours: Table = {}
    if terms.output.exists():
        in_output = installed.read_table(terms.output, identity.gfx, set(our_lines.values()))
        yours = _others_rows(state, identity, in_output)
    for key in yours.keys() & winners.keys():
        left_out[winners.pop(key).shape] = "the tuned CSV has a row for it that is not ours"

    aiter = aiter_folder() if identity.backend == "hipblaslt" else None
    if aiter is None:
        others, columns = yours, list(COLUMNS)
        lines = {key: our_lines[key] for key in winners} | _as_lines(yours, columns)
        notes = [
            "The variable replaces aiter's shipped tables: only this file's rows apply, and those "
            "at tiny M displace its skinny kernel. Tune where aiter is installed to keep both."
        ]
    else:
        incumbents, notes = _incumbents(state, identity, aiter, yours)
        contested = dict(winners)
        for key, row in contested.items():
            if reason := incumbents.why_they_stay(key, row, terms.min_improvement_pct):
                left_out[winners.pop(key).shape] = reason
        table = merge(
            incumbents,
            {key: _cells_of(our_lines[key]) for key in winners},
            contested.keys() - winners.keys(),
        )
        if not installed.keys_on_gfx(aiter):
            # To such an aiter, another architecture's row would be the same key again.
            table = {
                key: cells
                for key, cells in table.items()
                if key.gfx == identity.gfx or key._replace(gfx=identity.gfx) not in table
            }
        shipped_columns = (name for cells in incumbents.shipped.values() for name in cells)
        columns = list(dict.fromkeys([*COLUMNS, *shipped_columns]))
        others, lines = incumbents.table, _as_lines(table, columns)

    in_order = sorted(lines, key=lambda key: (key.gfx, key.cu_num, layer_then_m(key)))
    held = {row.shape for row in winners.values()}
    notes += _cautions(identity, held)
    text = "\n".join([",".join(columns), *map(lines.__getitem__, in_order), ""])
    kernels = {
        cells.get("kernelName", "") for key, cells in others.items() if key.gfx == identity.gfx
    }
    return Export(text, held, left_out, own_keys | lines.keys(), notes, aiter is None, kernels)


def _winners(state: State, identity: Identity) -> tuple[dict[Key, Tuned], dict[Shape, str]]:
    asked = set(state.started.shapes if state.started else ())
    winners: dict[Key, Tuned] = {}
    left_out = {}
    for row in sorted(state.rows(), key=lambda row: row.shape in asked):
        if not row.shape.is_plain_linear:
            left_out[row.shape] = "aiter's key is one packed TN product"
            continue
        key = key_of(identity, row.shape)
        if key in winners:
            left_out[winners[key].shape] = "the other kind of scale has the same key"
        winners[key] = row
    return winners, left_out


def _cells_of(line: str) -> Cells:
    cells = next(csv.reader([line])) if '"' in line else line.split(",")
    return dict(zip(COLUMNS, cells, strict=True))


def _as_lines(table: Table, columns: list[str]) -> dict[Key, str]:
    lines = {}
    for key, cells in table.items():
        keyed = cells | dict(zip(COLUMNS, map(str, key), strict=False))
        lines[key] = join_cells(keyed.get(name, "0") for name in columns)
    return lines


def _others_rows(state: State, identity: Identity, table: Table) -> Table:
    """Without the rows that we once wrote, and without anybody's for a quarantined kernel."""
    if not table:
        return {}
    written = {
        (key_of(identity, shape), identity.backend, str(index))
        for shape, indices in state.winners.items()
        for index in indices
    }
    return {
        key: cells
        for key, cells in table.items()
        if (key, cells["libtype"], cells["solidx"]) not in written
        and (
            key.gfx != identity.gfx
            or kernel_id(cells.get("kernelName", "")) not in state.quarantine
        )
    }


def _incumbents(
    state: State, identity: Identity, aiter: Path, yours: Table
) -> tuple[Incumbents, list[str]]:
    build = latest_build(state)
    shipped = _others_rows(state, identity, installed.shipped_rows(aiter, identity.gfx))
    sglang = installed.sglang_rows(aiter, shipped, identity.gfx, build.hip if build else None)
    sglang = _others_rows(state, identity, sglang)
    table = yours | shipped | sglang
    notes = [
        f"It is merged with {len(shipped)} rows of {aiter} and {len(sglang)} of SGLang. "
        "Name it alone in the variable, and export again after upgrading either."
    ]
    if hidden := sum(table[key] != cells for key, cells in yours.items()):
        notes.append(f"{hidden} rows of the tuned CSV that are not ours yield to shipped ones.")
    return Incumbents(table, shipped, tables_fingerprint(aiter)), notes


def _cautions(identity: Identity, held: set[Shape]) -> list[str]:
    cautions = [
        f"scaleAB rows were tuned for one scale a {scale}. aiter's key cannot tell the two "
        "kinds apart, and the other may give wrong results: see --scale."
        for scale in sorted({shape.scale.value for shape in held} - {Scale.NONE.value})
    ]
    if identity.backend != "hipblaslt":
        cautions.append(f"These rows say gfx={identity.gfx}, so no AMD server will match them.")
    return cautions


def _keys_in(lines: list[str]) -> set[Hashable] | None:
    try:
        is_table = lines[0].startswith(HEADER)
        return {key for key, _ in installed.rows_of(lines, "")} if is_table else None
    except (KeyError, ValueError, csv.Error):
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
