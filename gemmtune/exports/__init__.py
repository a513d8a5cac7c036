"""Keeps the tuned CSV and the exports beside it in step with the journal."""
