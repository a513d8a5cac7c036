"""Holds anybody's tuned CSV against the installed library, and mends it."""
