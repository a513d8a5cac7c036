"""Tells from its source how an installed aiter looks rows up, since many builds have no version."""

from enum import IntEnum
from pathlib import Path

from gemmtune.text.decoding import read_bytes

FIXED_TABLE = "configs/tuned_gemm.csv"
TAKES_PRESHUFFLED_FOR_PLAIN = (
    "this aiter takes preshuffled weights for plain ones, as all before v0.1.7.post3 do"
)


class Generation(IntEnum):
    """This is a stage in how aiter reads its table. Each has what the one before it added."""

    NO_VARIABLE = 1  # up to v0.1.6: reads FIXED_TABLE, matches M exactly and checks kernel names
    VARIABLE = 2  # from v0.1.6.post1, which also pads M
    PRESHUFFLE_IN_KEY = 3  # from v0.1.7.post3
    GFX_IN_KEY = 4  # from v0.1.16


def generation_of(aiter: Path) -> Generation:
    """Returns the generation of the aiter package in that folder."""
    source = read_bytes(aiter / "tuned_gemm.py")
    key_columns = source.partition(b"set_index(")[2].partition(b")")[0]
    if b"gfx" in key_columns:
        return Generation.GFX_IN_KEY
    if b"bpreshuffle" in source:
        return Generation.PRESHUFFLE_IN_KEY
    if FIXED_TABLE.encode() in source and b"AITER_CONFIG" not in source:
        return Generation.NO_VARIABLE
    return Generation.VARIABLE
