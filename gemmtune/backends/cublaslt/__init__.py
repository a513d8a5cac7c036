"""This package holds cuBLASLt's names, constants and structures, and lists its solutions."""
