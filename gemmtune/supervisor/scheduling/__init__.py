"""Which goal is worked on next."""
