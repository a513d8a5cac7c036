"""The released package tunes on this machine's stand-in, and today's takes over.

The fixtures cannot show this, since a journal resumes only with the library build that wrote it.
"""

import json
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.released.package import ReleaseUnavailable, unpack_release
from tests.support import Gpus, Project, Run, shape

SHAPES = (shape(8, 16, 64), shape(24, 16, 64), shape(48, 48, 32, bias=True))
ABORTING = "MT64x80x32"


@dataclass(frozen=True)
class Upgrade:
    project: Project
    on: Gpus
    released_env: dict[str, str]
    todays_env: dict[str, str]
    released_csv: bytes
    kernel: str  # that the release quarantined
    resumed: Run


def journal_of(project: Project) -> Path:
    return Path(f"{project.output}.journal.jsonl")


def format_version(project):
    lines = map(json.loads, filter(None, project.files.journal.read_text().splitlines()))
    return [line["data"]["format_version"] for line in lines if line["kind"] == "header"][-1]


@pytest.fixture(scope="module")
def upgrade(gpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgrade")
    todays_env = {"XDG_STATE_HOME": str(folder / "state")}
    try:
        released_env = unpack_release(folder / "release") | todays_env
    except ReleaseUnavailable as reason:
        pytest.skip(str(reason))
    on = gpus(1, "--trace", "--fault", f"abort={ABORTING}")
    with closing(Project(folder / "project")) as project:
        project.write_shapes(*SHAPES)
        first = project.tune("--exhaustive", on=on, env=released_env)
        assert format_version(project) == 1 and len(project.rows()) == len(SHAPES)
        (kernel,) = {fault["kernel"] for fault in first.events("fault")}
        released_csv = project.output.read_bytes()
        resumed = project.tune("--exhaustive", on=on, env=todays_env)
        yield Upgrade(project, on, released_env, todays_env, released_csv, kernel, resumed)


def test_resuming_tunes_nothing_again(upgrade):
    """It only covers the sizes that aiter pads to the rows."""
    launched = {launch["n"] for launch in upgrade.resumed.events("launch")}
    assert launched and launched <= {*range(5, 8), *range(33, 48)}
    assert not upgrade.resumed.events("fault")
    assert upgrade.project.output.read_bytes() == upgrade.released_csv
    assert [entry["kernel"] for entry in upgrade.project.quarantine()] == [upgrade.kernel]


def test_new_output_avoids_the_kernel_that_the_release_remembered(upgrade, project):
    project.write_shapes(SHAPES[0])

    run = project.tune("--exhaustive", on=upgrade.on, env=upgrade.todays_env)

    launched = {launch["kernel"] for launch in run.events("launch")}
    assert launched and upgrade.kernel not in launched and not run.events("fault")
    (entry,) = project.quarantine()
    assert (entry["kernel"], entry["remembered"]) == (upgrade.kernel, True)


def test_release_refuses_the_migrated_journal_and_leaves_it_unchanged(upgrade):
    project, env = upgrade.project, upgrade.released_env
    assert format_version(project) == 3
    migrated = journal_of(project).read_bytes()

    reading = project.gemmtune("status", project.output, status=2, env=env)
    writing = project.tune("--exhaustive", status=2, on=upgrade.on, env=env)

    assert "newer gemmtune" in reading.stderr and "newer gemmtune" in writing.stderr
    assert journal_of(project).read_bytes() == migrated
    assert project.output.read_bytes() == upgrade.released_csv
