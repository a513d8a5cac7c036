"""hipBLASLt's log, override file and kernel names."""
