"""The steps by which aiter loads a tuned CSV, so that tests see a file as aiter will."""

import pandas

KEY_COLUMNS = [
    *("gfx", "cu_num", "M", "N", "K"),
    *("bias", "dtype", "outdtype", "scaleAB", "bpreshuffle"),
]


def load_as_aiter_does(path) -> dict:
    """Each row's other eight columns by its key. Like aiter, raises if a key has two rows."""
    distinct_rows = pandas.read_csv(path).drop_duplicates()
    return distinct_rows.set_index(KEY_COLUMNS).to_dict("index")
