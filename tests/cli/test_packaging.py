"""Installed as a user would, the command works with no checkout in reach."""

import csv
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support import REPOSITORY, needs, shape

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet")
# Where the setuptools at hand can build a wheel, the test needs no network.
CAN_BUILD = find_spec("setuptools") and find_spec("setuptools.command.bdist_wheel")
ONLY_OURS = ("--no-deps", "--no-build-isolation") if CAN_BUILD else ("--no-deps",)


def call(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def as_wheel(source):
    call(*PIP, "wheel", *ONLY_OURS, "--wheel-dir", source / "dist", source)
    return next((source / "dist").glob("*.whl"))


def as_git_url(source):
    author = ("-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=false")
    for step in (("init",), ("add", "."), ("commit", "--message", "All")):
        call(needs.program("git"), *author, *step, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize(
    ("package", "input_name", "output_name"),
    [(as_wheel, "my_untuned.csv", "my_tuned.csv"), (as_git_url, "list.txt", "list_tuned.csv")],
)
def test_installed_command_tunes_into_the_default_output(
    project, tmp_path, package, input_name, output_name
):
    source, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(REPOSITORY / "gemmtune", source / "gemmtune")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY / name, source)
    call(*PIP, "install", *ONLY_OURS, "--target", target, package(source))
    # An editable install would quietly supply whatever the package leaves out.
    assert modules_in(target) == modules_in(source)
    shutil.rmtree(source)
    project.write_shapes(shape(8), shape(16))
    project.input.rename(project.folder / input_name)

    arguments = ("-i", input_name, "--backend", "cpu", "--mp", 1)
    project.spawn(target / "bin/gemmtune", *arguments, env={"PYTHONPATH": str(target)}).finish(0)

    with (project.folder / "tuned" / output_name).open() as file:
        assert [row["M"] for row in csv.DictReader(file)] == ["8", "16"]


def modules_in(folder):
    return {path.relative_to(folder) for path in (folder / "gemmtune").rglob("*.py")}
