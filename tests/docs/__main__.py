"""Puts today's output into the pages: python -m tests.docs [PAGE...]

A `prints` block keeps its number of lines, and an empty one gets the whole output.
"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.docs.examples import run_examples, sequences
from tests.support import Project


def refresh(pages: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as folder, closing(Project(Path(folder))) as project:
        blocks = list(run_examples(pages, project))
    for page, block, printed in reversed(blocks):
        text, ending = page.read_text(), printed.splitlines(True)[-block[4].count("\n") :]
        page.write_text(text[: block.start(4)] + "".join(ending) + text[block.end(4) :])


if __name__ == "__main__":
    asked = {Path(name).name for name in sys.argv[1:]}
    for pages in sequences():
        if not asked or asked & {page.name for page in pages}:
            refresh(pages)
