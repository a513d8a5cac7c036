"""The only state of a run. Everything else, the tuned CSV included, is derived from it."""
