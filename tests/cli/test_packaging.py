"""Installed as a user would, the command works with no checkout in reach."""

import csv
import json
import shutil
import subprocess
import sys
from importlib.metadata import distributions

import pytest

from tests.support import REPOSITORY, needs, shape

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet")
# Where the setuptools at hand can build a wheel, the test needs no network.
CAN_BUILD = any(int(each.version.split(".")[0]) >= 77 for each in distributions(name="setuptools"))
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
    source, target = checkout_in(tmp_path), tmp_path / "installed"
    call(*PIP, "install", *ONLY_OURS, "--target", target, package(source))
    # An editable install would quietly supply whatever the package leaves out.
    assert shipped_files_in(target) == shipped_files_in(source)
    shutil.rmtree(source)
    project.write_shapes(shape(8), shape(16))
    project.input.rename(project.folder / input_name)

    arguments = ("-i", input_name, "--backend", "cpu", "--mp", 1)
    project.spawn(target / "bin/gemmtune", *arguments, env={"PYTHONPATH": str(target)}).finish(0)

    with (project.folder / "tuned" / output_name).open() as file:
        assert [row["M"] for row in csv.DictReader(file)] == ["8", "16"]


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_installed_package_has_the_example_lists_and_the_licence(project, tmp_path, package):
    source, target = checkout_in(tmp_path), tmp_path / "installed"
    call(*PIP, "install", *ONLY_OURS, "--target", target, package(source))
    shutil.rmtree(source)

    def gemmtune(*arguments):
        run = project.spawn(target / "bin/gemmtune", *arguments, env={"PYTHONPATH": str(target)})
        return run.finish(0).stdout

    lists = {path.name: path.read_text() for path in (REPOSITORY / "shapes").glob("*.csv")}
    assert {path.name: path.read_text() for path in target.rglob("*.csv")} == lists
    assert gemmtune("shapes", "example:qwen3_32b_tp8") == lists["qwen3_32b_tp8_untuned.csv"]
    plan = json.loads(gemmtune("tune", "-i", "example:qwen3_32b_tp8", "--dry-run", "--json"))
    assert plan["output"] == str(project.folder / "tuned/qwen3_32b_tp8_tuned.csv")

    (installed,) = distributions(path=[str(target)])
    assert installed.metadata["License-Expression"] == "MIT"
    assert installed.read_text("licenses/LICENSE") == (REPOSITORY / "LICENSE").read_text()


def checkout_in(folder):
    """A copy of what a build reads, with two more templates deep inside report/."""
    source = folder / "source"
    for name in ("gemmtune", "shapes"):
        shutil.copytree(REPOSITORY / name, source / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, source)
    templates = source / "gemmtune/report/some/depth"
    templates.mkdir(parents=True)
    for name in ("part.html", "part.jinja"):
        (templates / name).write_text("<p>")
    return source


def shipped_files_in(folder):
    paths = (folder / "gemmtune").rglob("*")
    return {path.relative_to(folder) for path in paths if path.suffix in (".py", ".html", ".jinja")}
