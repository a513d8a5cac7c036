"""Holds anybody's tuned file against the installed library, and mends it."""
