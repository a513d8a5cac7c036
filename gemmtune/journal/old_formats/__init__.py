"""Converts the lines of earlier formats as they are read. No other code knows those formats."""
