"""This package holds hipBLASLt's names, constants and structures, and lists its solutions."""
