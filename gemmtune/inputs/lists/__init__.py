"""Reads lists of shapes: aiter's CSV, DataFrames, TunableOp's files and our own JSON."""
