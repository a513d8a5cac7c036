"""Reads the file to verify, of whichever format, with what its journal knows beyond it."""

from dataclasses import replace
from pathlib import Path

from gemmtune.consumers.aiter.rows import has_key
from gemmtune.consumers.override import reader as override_reader
from gemmtune.gemm import Scale
from gemmtune.inputs.lists import tunableop
from gemmtune.journal.files import RunFiles
from gemmtune.journal.state import State
from gemmtune.journal.store import read_state
from gemmtune.text.decoding import (
    BLOCK_BYTES,
    decode_lines,
    opened,
    preview,
    read_rest,
    stream_lines,
)
from gemmtune.verification.entries import read_override, read_tunableop
from gemmtune.verification.rows import ListedRow, Listing, read_tuned_csv


def read_listing(path: Path, scale: Scale) -> Listing:
    with opened(path) as file:
        start = preview(path, head := file.read(BLOCK_BYTES))
        if override_reader.recognises(start):
            return read_override(path, stream_lines(file, head), scale)
        lines = decode_lines(path, read_rest(path, file, head))
    if tunableop.recognises(start):
        return read_tunableop(path, lines)
    listing, files = read_tuned_csv(path, lines, scale), RunFiles.of(path)
    return _with_journal(listing, read_state(files)) if files.journal.is_file() else listing


def _with_journal(listing: Listing, state: State) -> Listing:
    """It has the shapes that aiter's key cannot hold, and knows what scaleAB meant."""
    if (identity := state.identity) is None:
        return listing
    rows = []
    for row in listing.rows:
        if row.shape and row.shape.scale is not Scale.NONE and row.shape not in state.results:
            kinds = (replace(row.shape, scale=scale) for scale in (Scale.TENSOR, Scale.ROW))
            row = replace(row, shape=next((s for s in kinds if s in state.results), row.shape))
        rows.append(row)
    for tuned in filter(lambda tuned: not has_key(tuned.shape), state.row_results()):
        cells = {"gfx": identity.gfx, "cu_num": str(identity.cu_num), "libtype": identity.backend}
        cells |= {"solidx": str(tuned.solution.index), "kernelName": tuned.solution.kernel}
        rows.append(ListedRow(None, cells, tuned.shape, "", is_exact=True))
    return listing._replace(rows=rows, journal=state)
