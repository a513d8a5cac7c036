"""One table for aiter, whose variable replaces its shipped tables and refuses a repeated key."""

from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.formats.aiter import shipped_tables as installed
from gemmtune.formats.aiter.merge import AiterChoices, merge
from gemmtune.formats.aiter.package import aiter_folder, tables_fingerprint
from gemmtune.formats.aiter.rows import (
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
from gemmtune.formats.aiter.shipped_tables import RowsByKey, keyed_rows
from gemmtune.formats.export import Export, ExportOptions, Format, identity_of
from gemmtune.formats.text.decoding import decode_lines, read_bytes
from gemmtune.gemm import Identity, Scale, Shape, kernel_id
from gemmtune.journal.records import Tuned
from gemmtune.journal.state import State


def _render(state: State, options: ExportOptions) -> Export:
    identity = identity_of(state, only_hipblaslt=False)
    winners, left_out = _winners(state, identity)
    own_keys = {key_of(identity, shape) for shape in state.results}
    our_lines = {key: format_row(key, identity.backend, row.winner) for key, row in winners.items()}
    yours: RowsByKey = {}
    if options.output.exists():
        in_output, known = (
            decode_lines(options.output, read_bytes(options.output)),
            set(our_lines.values()),
        )
        # Our own lines need no parsing. Blanks in their place keep the others' numbers.
        unknown = ["" if line in known else line for line in in_output]
        yours = _others_rows(
            state, identity, dict(keyed_rows(options.output, unknown, identity.gfx))
        )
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
        if not installed.keys_on_gfx(aiter):
            # To such an aiter, another architecture's row would be the same key again.
            table = {
                key: cells
                for key, cells in table.items()
                if key.gfx == identity.gfx or key._replace(gfx=identity.gfx) not in table
            }
        shipped_columns = (name for cells in theirs.shipped.values() for name in cells)
        columns = list(dict.fromkeys([*COLUMNS, *shipped_columns]))
        others, lines = theirs.table, _as_lines(table, columns)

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
        if not has_key(row.shape):
            left_out[row.shape] = "aiter's key is one packed TN product"
            continue
        key = key_of(identity, row.shape)
        if key in winners:
            left_out[winners[key].shape] = "the other kind of scale has the same key"
        winners[key] = row
    return winners, left_out


def _cells_of(line: str) -> Cells:
    return dict(zip(COLUMNS, split_cells(line), strict=True))


def _as_lines(table: RowsByKey, columns: list[str]) -> dict[Key, str]:
    lines = {}
    for key, cells in table.items():
        keyed = cells | dict(zip(COLUMNS, map(str, key), strict=False))
        lines[key] = join_cells(keyed.get(name, "0") for name in columns)
    return lines


def _others_rows(state: State, identity: Identity, table: RowsByKey) -> RowsByKey:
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


def _aiter_choices(
    state: State, identity: Identity, aiter: Path, yours: RowsByKey
) -> tuple[AiterChoices, list[str]]:
    build = state.torch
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
    return AiterChoices(table, shipped, tables_fingerprint(aiter)), notes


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
