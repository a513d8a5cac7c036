"""Each test's script runs in a child process on the stand-in, with hip_client's names in scope."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from .build import StandinUnavailable, ensure_built

REPOSITORY = Path(__file__).parents[2]
PREAMBLE = """
import os, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
from tests.standin.hip_client import *
"""


@pytest.fixture(scope="session")
def require():
    """Calls one of `build`'s functions. Only outside CI is its failure a reason to skip."""

    def require(ensure, *arguments):
        try:
            return ensure(*arguments)
        except StandinUnavailable as reason:
            (pytest.fail if "CI" in os.environ else pytest.skip)(str(reason))

    return require


@pytest.fixture
def run(tmp_path, require):
    require(ensure_built)

    def run(script, *options, status=0):
        # gfx1100 has the smallest kernel tables, so the library starts soonest.
        launcher = ["-m", "tests.standin", "--arch", "gfx1100", "--state", tmp_path, *options]
        program = [sys.executable, "-c", PREAMBLE + textwrap.dedent(script)]
        done = subprocess.run(
            [sys.executable, *launcher, "--", *program],
            cwd=REPOSITORY,
            env={k: v for k, v in os.environ.items() if not k.endswith("_VISIBLE_DEVICES")},
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def events(tmp_path):
    def events(name=None, folder=tmp_path):
        logged = map(json.loads, (folder / "events.jsonl").read_text().splitlines())
        return [event for event in logged if name in (None, event["event"])]

    return events
