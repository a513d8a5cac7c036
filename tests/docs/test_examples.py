"""Runs the examples of README.md and of every page under docs/.

A comment on the line above a fenced block says what the block is:

    <!-- file: NAME -->     is saved under that name
    <!-- run -->            sh or python, and must succeed
    <!-- run: gpus=2 -->    the same on two stand-in GPUs; also arch=gfx942, status=1
                            and fault=KIND:REGEX
    <!-- prints -->         each line must occur in the last run's output; ... matches anything

A page's blocks share one folder, which has the repository's shapes/.
"""

import os
import re
import shlex
import shutil
import sys

import pytest

from tests.support import REPOSITORY, Gpus, needs

_MARKER = re.compile(r"^<!-- (?:file|run|prints)\b", re.MULTILINE)
_BLOCK = re.compile(r"^<!-- (\w+):? ?([^\n]*?) ?-->\n```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_INTERPRETERS = {"sh": ("bash", "-eo", "pipefail"), "python": (sys.executable,)}
PAGES = [
    page
    for page in (REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md")))
    if _MARKER.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_the_page_says(page, project):
    blocks = _BLOCK.findall(page.read_text())
    assert len(blocks) == len(_MARKER.findall(page.read_text())), "a marker lacks its block"
    shutil.copytree(REPOSITORY / "shapes", project.folder / "shapes")
    printed = ""
    for kind, details, language, text in blocks:
        if kind == "file":
            (project.folder / details).parent.mkdir(parents=True, exist_ok=True)
            (project.folder / details).write_text(text)
        elif kind == "run":
            printed = run(project, language, text, **dict(w.split("=") for w in details.split()))
        else:
            for line in text.splitlines():
                pattern = ".*".join(map(re.escape, line.strip().split("...")))
                assert re.search(pattern, printed), f"{line}\nis not in\n{printed}"


def run(project, language, text, gpus=None, arch="gfx1100", status=0, fault=None):
    command = project.folder / "bin" / "gemmtune"
    command.parent.mkdir(exist_ok=True)
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m gemmtune "$@"\n')
    command.chmod(0o755)
    script = project.folder / "example"
    script.write_text(text)
    options = ["--fault", fault.replace(":", "=")] if fault else []
    on = gpus and needs.standin() and Gpus(int(gpus), *options, arch=arch)
    env = {"PATH": f"{command.parent}:{os.environ['PATH']}"}
    done = project.spawn(*_INTERPRETERS[language], script, on=on, env=env).finish(int(status))
    return done.stderr + done.stdout
