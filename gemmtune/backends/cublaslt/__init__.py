"""cuBLASLt's names, constants, structures and solutions."""
