"""Files that a released gemmtune wrote, which every later one must open whole."""

from pathlib import Path

COMMIT = "e4d3bb9"
FIXTURES = Path(__file__).parent / COMMIT
OUTPUTS = ("clean", "faults", "retired", "interrupted", "constructed")
