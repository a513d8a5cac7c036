"""This script makes the fixtures with the releases in git's history. No test runs it.

    python -m tests.released.regenerate

It makes each output that has a recipe here and no folder, so delete a folder to have it made
again. Then it has every fixture read by its own release, and writes the facts to `expected.json`.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import zipfile
from contextlib import closing
from io import BytesIO
from pathlib import Path

from tests.released import (
    FIXTURES,
    FORMAT_OF_COMMIT,
    KNOWN_FAULTS,
    OUTPUTS,
    SERVED_THOUGH_WRONG,
    facts,
)
from tests.released.stored import EXPORTED_FAULTS, JOURNAL, OUTPUT, Stored
from tests.support import REPOSITORY, Gpus, Project, Run

# These name kernels of hipBLASLt 1.1.0 for gfx1100.
ABORTING = "MT64x80x32"
OVERWRITING = "MT96x32x32.*GRVWA8_GRVWB1"
FASTEST_AT_FEW_TOKENS = "MT64x16x64.*GRVWA1_GRVWB8"

TINY_MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "torch_dtype": "bfloat16",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "vocab_size": 64,
}


class Recipe:
    """A recipe's project, in which a released gemmtune tunes on the stand-in."""

    def __init__(self, commit: str, project: Project, package: Path) -> None:
        self.commit, self.project, self.folder = commit, project, project.folder
        self.env = {
            "PYTHONPATH": os.pathsep.join([str(package), str(REPOSITORY)]),
            "XDG_STATE_HOME": str(self.folder / "state"),
        }

    def write_shapes(self, *sizes: str) -> None:
        """Writes `untuned.csv`, with a bf16 shape for each `M,N,K`."""
        lines = ["M,N,K,dtype", *(f"{each},bfloat16" for each in sizes)]
        (self.folder / "untuned.csv").write_text("\n".join(lines) + "\n")

    def start(self, options: str, *standin_options, arch: str = "gfx1100") -> Run:
        """Starts tuning. The latest options are those that the tests resume with."""
        (self.folder / "options.txt").write_text(options.removesuffix(" --retune") + "\n")
        command = [sys.executable, "-m", "gemmtune", *options.split(), "-o", OUTPUT]
        on = Gpus(1, *standin_options, arch=arch)
        return self.project.spawn(*command, on=on, env=self.env)

    def count_records(self, kind: str) -> int:
        """Counts the journal's records of one kind so far."""
        journal = self.folder / JOURNAL
        return journal.read_text().count(f'"kind":"{kind}"') if journal.exists() else 0

    def interrupt_after(self, run: Run, kind: str) -> None:
        """Sends Ctrl-C once the journal has a record of that kind."""
        run.wait_until(lambda: self.count_records(kind))
        os.kill(run.pid, signal.SIGINT)
        run.finish(128 + signal.SIGINT)


def clean(recipe: Recipe) -> None:
    """Tunes a log of counted calls, with a bias and all four layouts."""
    shutil.copy(FIXTURES / "e4d3bb9/clean/calls.log", recipe.folder)
    recipe.start("-i calls.log").finish(0)


def faults(recipe: Recipe) -> None:
    """Convicts two kernels and rejects a third, and also stores what the machine remembers."""
    recipe.write_shapes("8,16,64", "48,48,32")
    injected = []
    for fault in (
        f"abort={ABORTING}",
        f"overwrite={OVERWRITING}",
        f"wrong={FASTEST_AT_FEW_TOKENS}",
    ):
        injected += ["--fault", fault]
    recipe.start("-i untuned.csv --exhaustive", *injected).finish(0)
    assert recipe.count_records("rejected")
    remembered = FIXTURES / recipe.commit / "remembered"
    shutil.rmtree(remembered, ignore_errors=True)
    locks = shutil.ignore_patterns("*.lock*")
    shutil.copytree(recipe.folder / "state", remembered / "state", ignore=locks)
    recipe.project.gemmtune("quarantine", "--export", remembered / EXPORTED_FAULTS, env=recipe.env)


def interrupted(recipe: Recipe) -> None:
    """Stops after the first of two shapes."""
    recipe.write_shapes("8,32,128", "100,128,128")
    run = recipe.start("-i untuned.csv --exhaustive", "--launch-wall-us", 5000)
    run.wait_until(lambda: recipe.count_records("tuned"))
    screened = recipe.count_records("screened")
    run.wait_until(lambda: recipe.count_records("screened") > screened)
    recipe.interrupt_after(run, "tuned")
    assert recipe.count_records("tuned") == 1


def covered(recipe: Recipe) -> None:
    """Covers every token count of two layers, up to 300."""
    recipe.write_shapes("12,112,320", "16,112,320", "48,48,32")
    recipe.start("-i untuned.csv --up-to 300").finish(0)


def coverage_failed(recipe: Recipe) -> None:
    """Kills every worker that covers token counts, until the run gives them up."""
    recipe.write_shapes("1,112,320")
    run = recipe.start("-i untuned.csv --up-to 40", "--trace", "--launch-wall-us", 2000)
    killed = set()

    def kill_covering_workers() -> bool:
        covering = {launch["pid"] for launch in run.events("launch") if launch["n"] > 16}
        for pid in covering - killed:
            os.kill(pid, signal.SIGKILL)
            killed.add(pid)
        return recipe.count_records("failed") > 0

    run.wait_until(kill_covering_workers)
    run.finish(0)


def coverage_interrupted(recipe: Recipe) -> None:
    """Stops when only some of a layer's token counts are covered."""
    recipe.write_shapes("12,112,320")
    run = recipe.start("-i untuned.csv --up-to 300", "--launch-wall-us", 2000)
    recipe.interrupt_after(run, "covered")


def training(recipe: Recipe) -> None:
    """Tunes a model's forward and backward products, weight gradients included."""
    (recipe.folder / "tiny-llama").mkdir()
    (recipe.folder / "tiny-llama/config.json").write_text(json.dumps(TINY_MODEL) + "\n")
    recipe.start("-i tiny-llama --train --m 32,64").finish(0)


def retuned(recipe: Recipe) -> None:
    """Tunes twice. The first winner is slow the second time, so the later results differ."""
    recipe.write_shapes("11,112,320")
    recipe.start("-i untuned.csv --up-to 40").finish(0)
    (first,) = facts.read_rows(recipe.folder / OUTPUT)
    slowed = ("--slow-odd", first["kernelName"])
    recipe.start("-i untuned.csv --up-to 40 --retune", *slowed).finish(0)
    (second,) = facts.read_rows(recipe.folder / OUTPUT)
    assert second["solidx"] != first["solidx"]


def served_though_wrong(recipe: Recipe) -> None:
    """Has a kernel that is wrong at odd sizes rejected at one shape, and exported at others."""
    recipe.write_shapes("12,112,320")
    recipe.start("-i untuned.csv", arch="gfx942").finish(0)
    (winner,) = facts.read_rows(recipe.folder / OUTPUT)
    for name in (OUTPUT, JOURNAL):
        (recipe.folder / name).unlink()
    recipe.write_shapes("12,112,320", "16,112,320")
    fault = ("--fault", f"odd=^{winner['kernelName']}$")
    recipe.start("-i untuned.csv --up-to 64", *fault, arch="gfx942").finish(0)
    status = recipe.project.gemmtune("status", OUTPUT, "--json", env=recipe.env).stdout
    (kernel,) = {each["solution"]["kernel"] for each in json.loads(status)["rejected"]}
    assert kernel in (recipe.folder / f"{OUTPUT}.exports/hipblaslt_override.txt").read_text()


RECIPES = {
    "b4f76ad": [clean, faults, interrupted],
    "f61985f": [
        clean,
        faults,
        interrupted,
        covered,
        coverage_failed,
        coverage_interrupted,
        training,
        retuned,
        served_though_wrong,
    ],
}


class ReadByItsRelease(Stored):
    """A fixture whose own release reads it. This fills in what the first releases left implied."""

    def export(self) -> None:
        """Takes the tuned CSV as aiter's file, where the release tells users to serve that."""
        super().export()
        if not (self.exports / "aiter.csv").exists():
            shutil.copy(self.folder / OUTPUT, self.exports / "aiter.csv")

    def quarantine(self, *output: str) -> list[dict]:
        """Gives a format 1 entry its status: convicted if its fault recurred, else suspect."""
        entries = super().quarantine(*output)
        for entry in entries:
            has_recurred = entry["recurrence"] == "reproduced"
            entry.setdefault("status", "convicted" if has_recurred else "suspect")
        return entries


def unpack(commit: str, folder: Path) -> None:
    """Puts that commit's package into the folder."""
    command = ["git", "archive", "--format=zip", commit, "gemmtune"]
    archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True, check=True)
    zipfile.ZipFile(BytesIO(archive.stdout)).extractall(folder)


def make_missing_outputs(commit: str, package: Path, scratch: Path) -> None:
    """Runs the commit's recipes, and keeps the inputs, the tuned CSV and the journal."""
    derived = shutil.ignore_patterns("*.lock*", "*.logs", "*.exports", "runs", "state")
    for make in RECIPES.get(commit, []):
        fixture = FIXTURES / commit / make.__name__
        if not fixture.exists():
            with closing(Project(scratch / make.__name__)) as project:
                make(Recipe(commit, project, package))
            header = json.loads((project.folder / JOURNAL).read_text().splitlines()[0])
            assert header["data"]["format_version"] == FORMAT_OF_COMMIT[commit]
            shutil.copytree(project.folder, fixture, ignore=derived)


def record_facts(name: str, package: Path, scratch: Path) -> None:
    """Writes the fixture's `expected.json`."""
    with closing(Project(scratch / name)) as project:
        stored = ReadByItsRelease(name, project, package)
        found = stored.known_faults() if name in KNOWN_FAULTS else stored.output_facts()
    (stored.original / "expected.json").write_text(json.dumps(found, indent=1) + "\n")


def main() -> None:
    """Makes what is missing and records all facts, one release after another."""
    for commit in FORMAT_OF_COMMIT:
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            package = scratch / "release"
            unpack(commit, package)
            make_missing_outputs(commit, package, scratch)
            for name in [*OUTPUTS, SERVED_THOUGH_WRONG, *KNOWN_FAULTS]:
                if name.startswith(commit):
                    record_facts(name, package, scratch)


if __name__ == "__main__":
    main()
