"""These tests open the files that released versions of gemmtune wrote, which must stay readable.

There is a folder for each format of the journal, named after the commit that wrote it. In it,
`remembered` holds a machine's known faults and their export, and every other folder one output:

    tuned.csv, tuned.csv.journal.jsonl   what the release wrote on the stand-in
    options.txt, and the input it names  what it was asked for
    expected.json                        the facts that the same release read from them

`e4d3bb9/constructed` was written through that release's classes, with records that no run on the
stand-in gives. It names a library build that does not exist, so it cannot be resumed.

The tests use only the command line, files and documented JSON fields, and need no git history.
"""

from pathlib import Path

FIXTURES = Path(__file__).parent
FORMAT_OF_COMMIT = {"e4d3bb9": 1, "b4f76ad": 2, "f61985f": 3}

KNOWN_FAULTS = [f"{commit}/remembered" for commit in FORMAT_OF_COMMIT]
OUTPUTS = [
    "e4d3bb9/clean",
    "e4d3bb9/faults",
    "e4d3bb9/interrupted",
    "e4d3bb9/retired",
    "e4d3bb9/constructed",
    "b4f76ad/clean",
    "b4f76ad/faults",
    "b4f76ad/interrupted",
    "f61985f/clean",
    "f61985f/faults",
    "f61985f/interrupted",
    "f61985f/covered",
    "f61985f/coverage_failed",
    "f61985f/coverage_interrupted",
    "f61985f/training",
    "f61985f/retuned",
]
# Its release rejected a kernel at one size and still exported it, which no later one has to repeat.
SERVED_THOUGH_WRONG = "f61985f/served_though_wrong"
