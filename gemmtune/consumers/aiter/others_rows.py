"""Which of the rows that are not this journal's may be served."""

from gemmtune.consumers.aiter.rows import Cells, Key, key_of
from gemmtune.consumers.aiter.shipped_tables import RowsByKey
from gemmtune.gemm import Identity, kernel_id
from gemmtune.journal.state import State
from gemmtune.machine.aiter_generation import Generation


def safe_rows_of_others(state: State, identity: Identity, table: RowsByKey) -> RowsByKey:
    """Without the rows that we once wrote, and without anybody's for a quarantined kernel."""
    if not table:
        return {}
    written = {
        (key_of(identity, shape), identity.backend, str(index))
        for shape in state.results
        for index in state.table.past_winners(shape)
    }
    unsafe = quarantine_ids(state, identity, table)
    return {
        key: cells
        for key, cells in table.items()
        if (key, cells["libtype"], cells["solidx"]) not in written and key not in unsafe
    }


def quarantine_ids(state: State, identity: Identity, table: RowsByKey) -> dict[Key, str]:
    """Of the rows that name a quarantined kernel. aiter launches by index, whatever the name."""
    id_of_index = {entry.solution.index: entry.id for entry in state.quarantine.values()}
    ids = {}
    for key, cells in table.items() if state.quarantine else ():
        if key.gfx != identity.gfx:
            continue
        if (named := kernel_id(cells.get("kernelName", ""))) in state.quarantine:
            ids[key] = named
        elif cells["libtype"] == "hipblaslt" and int(cells["solidx"]) in id_of_index:
            ids[key] = id_of_index[int(cells["solidx"])]
    return ids


def takes_your_row(generation: Generation, identity: Identity, key: Key, cells: Cells) -> bool:
    """Of a row in the tuned CSV, which a later aiter's tuner may have written."""
    if key.preshuffled and generation < Generation.PRESHUFFLE_IN_KEY:
        return False
    # The oldest assert that the live library gives each row's index the row's kernel name.
    return generation > Generation.NO_VARIABLE or (
        cells["libtype"] == "hipblaslt"
        and bool(cells.get("kernelName"))
        and (key.gfx, key.cu_num) == (identity.gfx, identity.cu_num)
    )


def takes_shipped_row(generation: Generation, cells: Cells) -> bool:
    # The oldest give any other row the library of the row before it, and raise if there is none.
    return generation > Generation.NO_VARIABLE or (
        cells["libtype"] in ("hipblaslt", "rocblas", "asm") and "kernelName" in cells
    )
