"""Solution tables for the GPUs that Debian's hipBLASLt leaves out: gfx942 and gfx950.

`sparse_source` reads AMD's tiles and size grids from hipSPARSELt, `catalog` says which tables are
made from them, `traits` makes some solutions awkward, and `writer` puts them in hipBLASLt's format.
`archive` unpacks ready-made tables instead. None of them holds GPU code.
"""

GENERATED_ARCHS = ("gfx942", "gfx950")
