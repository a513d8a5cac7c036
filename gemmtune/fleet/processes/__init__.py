"""Child processes on one machine."""
