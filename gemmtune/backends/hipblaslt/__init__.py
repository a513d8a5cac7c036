"""hipBLASLt's names, constants, structures and solutions."""
