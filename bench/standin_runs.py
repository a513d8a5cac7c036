"""This script tunes the router shapes on stand-in MI308X among known faults, too slowly for CI.

    python -m bench.standin_runs [SCENARIO...] [--against CHECKOUT]

Every outcome is held against the faults that were laid, and against a clean run's rows. Faults of
a GPU or the machine meet all 107 shapes. Those of a kernel meet every twelfth, and their clean run
is exhaustive, so that it knows the best of the sound kernels. "Ranges" is how much slower the
covered sizes are than the clean run's, which had every kernel to choose from.

random-N    one launch in 1,000 faults on any kernel, five in six on GPU 0, with seed N
alike       the same faults on all 8 GPUs alike; `alike-few` has every twelfth shape only
single      the same faults on the only GPU
KIND        that fault on the 3 kernels that won most often; `KIND+` also has a dead GPU
gpu-FLAW    one of two GPUs is dead, wrong, bad under load or full
sixty       the 60 fastest kernels of one shape are wrong

With --against, another checkout runs each random-N too, until it has started twice as many workers.
"""

import argparse
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import geometric_mean

from gemmtune.choices import Range
from gemmtune.gemm import kernel_id
from tests.support import REPOSITORY, Gpus, Project, Run

SHAPES = REPOSITORY / "shapes" / "router_gemm_bf16_to_fp32_untuned.csv"
CRASHES = ("abort", "flaky", "late", "sticky", "hang", "segv", "exit", "wrap4g", "overread")
KINDS = (*CRASHES, "overwrite", "poison", "reset", "nan", "wrong", "partial")
FLAWS = {
    "gpu-dead": ("--bad-gpu", "0:abort"),
    "gpu-wrong": ("--bad-gpu", "0:wrong"),
    "gpu-load": ("--bad-gpu", "0:load"),
    "gpu-full": ("--free-mib", "0:200"),
}
SEEDS = {f"random-{seed}": seed for seed in range(1, 7)}
SCENARIOS = (*SEEDS, "alike", "alike-few", "single", *FLAWS, "sixty")
SCENARIOS += (*KINDS, *(f"{kind}+" for kind in KINDS))
COLUMNS = ("Scenario", "Rows", "Against clean", "Ranges", "Faults", "Convicted", "Suspects")
COLUMNS += ("Retired", "Worker starts", "Wall time", "Outcome")
FEW = 12  # the stride among faulty kernels
_RANDOM = ("--background-share", 1e-3)


@dataclass
class Scenario:
    """A scenario is a machine with known faults, and says what a run must make of them."""

    gpu_count: int = 8
    options: tuple = ()
    faulty: dict[str, list[str]] = field(default_factory=dict)  # kernels, by kind of fault
    bad_gpus: frozenset[int] = frozenset()
    must_retire: bool = False
    is_machine: bool = False
    stride: int = 1  # through the router shapes
    flags: tuple = ()

    def gpus(self) -> Gpus:
        options = ("--cus", 80, "--trace", *self.options)
        return Gpus(self.gpu_count, *options, arch="gfx942", **self.faulty)


@dataclass
class Clean:
    """This is what a run without faults found. Sizes are aiter's (M, N, K)."""

    rows_us: dict[tuple[int, int, int], float]
    kernels_us: dict[tuple[int, int, int], dict[str, float]]
    winners: list[str]  # those that won most often come first
    covered_us: dict[int, float]


def scenario_of(name: str) -> tuple[Scenario, Clean]:
    """Returns the scenario of this name, and the clean run that its outcome is held against."""
    if name.removesuffix("+") in KINDS or name == "sixty":
        clean = clean_run(FEW)
        return with_faulty_kernels(name, clean), clean
    scenario = with_faulty_gpus(name)
    return scenario, clean_run(scenario.stride)


def with_faulty_gpus(name: str) -> Scenario:
    if seed := SEEDS.get(name):
        options = (*_RANDOM, "--background-gpu", 0, "--seed", seed)
        return Scenario(options=options, bad_gpus=frozenset([0]), must_retire=True)
    if name in ("alike", "alike-few", "single"):
        stride = FEW if name == "alike-few" else 1
        return Scenario(1 if name == "single" else 8, _RANDOM, is_machine=True, stride=stride)
    return Scenario(2, FLAWS[name], bad_gpus=frozenset([0]))


def with_faulty_kernels(name: str, clean: Clean) -> Scenario:
    if name == "sixty":
        times_us = clean.kernels_us[min(clean.kernels_us.keys() & clean.rows_us.keys())]
        return Scenario(1, faulty={"wrong": sorted(times_us, key=times_us.get)[:60]}, stride=107)
    kind = name.removesuffix("+")
    # Two spoilers would make each other wrong.
    faulty = {kind: clean.winners[: 1 if kind == "poison" else 3]}
    if name == kind:
        return Scenario(2, faulty=faulty, stride=FEW)
    return Scenario(3, FLAWS["gpu-dead"], faulty, frozenset([0]), stride=FEW)


def start(project: Project, scenario: Scenario) -> Run:
    header, *lines = SHAPES.read_text().splitlines(keepends=True)
    project.input.write_text("".join([header, *lines[:: scenario.stride]]))
    return project.start("--timeout", 5, *scenario.flags, on=scenario.gpus())


def tune(folder: Path, scenario: Scenario) -> tuple[Project, Run]:
    with closing(Project(folder)) as project:
        run = start(project, scenario)
        while not run.has_ended():  # a long run outlasts the patience of `finish`
            time.sleep(1)
    return project, run


@cache
def clean_run(stride: int) -> Clean:
    scenario = Scenario(2, stride=stride, flags=("--exhaustive",)) if stride > 1 else Scenario()
    with tempfile.TemporaryDirectory() as folder:
        project, run = tune(Path(folder), scenario)
        run.finish(0)
        wins = Counter(row["kernelName"] for row in project.rows()).most_common()
        winners, model_us = [name for name, _ in wins], run.model_times_us()
        return Clean(true_times_us(project, run), model_us, winners, covered_times_us(project))


def ranges_in(project: Project) -> list[Range]:
    by_layer = project.state().table.ranges_between_rows()
    return [each for ranges in by_layer.values() for each in ranges]


def covered_times_us(project: Project) -> dict[int, float]:
    """Returns each covered size's time as the run measured it, by M. The list has one layer."""
    return {m: time_us for entry in ranges_in(project) for m, time_us in entry.times_us()}


def true_times_us(project: Project, run: Run) -> dict[tuple[int, int, int], float]:
    """Returns the time of each row's kernel, by the stand-in's model."""
    model = run.model_times_us()
    keys = {(int(row["M"]), int(row["N"]), int(row["K"])): row for row in project.rows()}
    return {key: model[key][row["kernelName"]] for key, row in keys.items()}


def judge(scenario: Scenario, project: Project, run: Run, clean: Clean) -> tuple[float, list[str]]:
    """Returns how much slower the rows are than the best sound kernels, and what is amiss."""
    faulty = {kernel for kernels in scenario.faulty.values() for kernel in kernels}
    state, model = project.state(), clean.kernels_us
    best_us = {
        key: max(time_us, min(us for kernel, us in model[key].items() if kernel not in faulty))
        for key, time_us in clean.rows_us.items()
    }
    slowdown = geometric_mean(us / best_us[key] for key, us in true_times_us(project, run).items())
    entries = list(state.quarantine.values())
    retired = {each.device.number for each in state.retired}
    innocent = [e for e in (*entries, *state.rejections()) if e.solution.kernel not in faulty]
    remembered = [entry for entry in entries if entry.is_convicted]
    unsafe = {
        row.default.solution.kernel
        for row in state.row_results()
        if row.default and not state.table.may_serve(row.shape, row.default.solution)
    }
    assert state.started
    found_wrong = {each.id for each in state.rejections()} & set(map(kernel_id, faulty))
    checks = {
        "a shape has no row": len(project.rows()) != len(state.started.shapes),
        "the rows are over 1 % slower": slowdown > 1.01,
        "a row names a faulty kernel": project.kernels_in_rows() & faulty,
        "a size is not covered": scenario.stride in (1, FEW)
        and covered_times_us(project).keys() != clean.covered_us.keys(),
        "a range names a faulty kernel": faulty
        & {entry.choice.solution.kernel for entry in ranges_in(project)},
        "an innocent kernel is kept out": innocent and not scenario.is_machine,
        "an innocent kernel is convicted": {e.solution.kernel for e in remembered} - faulty,
        "something is remembered": not faulty and (run.records / "state" / "gemmtune").exists(),
        "a sure fault is not convicted": "flaky" not in scenario.faulty
        and faulty
        and entries != remembered,
        "a wrong kernel is not convicted": found_wrong - {entry.id for entry in remembered},
        "a sound default is called unsafe": unsafe - faulty and not scenario.is_machine,
        "a sound GPU was retired": retired - scenario.bad_gpus,
        "the bad GPU is not named": scenario.must_retire
        and not re.search(r"(?m)^GPU 0 \(", run.stdout),
        "the machine is not named": scenario.is_machine and "The machine is the" not in run.stdout,
        "two workers shared a GPU": run.events("shared"),
        "no fault was met": faulty and not (entries or state.rejections()),
    }
    return slowdown, [miss for miss, happened in checks.items() if happened]


def starts_of_other(checkout: Path, scenario: Scenario, enough: int) -> str:
    """Says how many workers another checkout starts. It is stopped once it has started `enough`."""
    with tempfile.TemporaryDirectory() as folder, closing(Project(Path(folder))) as project:
        (project.folder / "gemmtune").symlink_to(checkout.absolute() / "gemmtune")  # found first
        run = start(project, scenario)
        while (starts := len(run.events("start"))) < enough and "Tuned " not in run.stdout:
            time.sleep(2)
    return f"{starts} and not done" if starts >= enough else str(starts)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def run_scenario(name: str, other_checkout: Path | None) -> bool:
    """Runs a scenario, prints its row, and says whether it passed. If not, its folder is kept."""
    scenario, clean = scenario_of(name)
    folder, began = Path(tempfile.mkdtemp(prefix=f"gemmtune-{name}-")), time.monotonic()
    project, run = tune(folder, scenario)
    wall_s, state, starts = time.monotonic() - began, project.state(), len(run.events("start"))
    slowdown, missed = 1.0, [f"exit status {run.finish().status}"]
    if run.status == 0:
        slowdown, missed = judge(scenario, project, run, clean)
    starts_text = str(starts)
    if other_checkout and name in SEEDS:
        theirs = starts_of_other(other_checkout, scenario, 2 * starts)
        if theirs.isdecimal():
            missed.append("over half the other's starts")
        starts_text = f"{starts} (the other: {theirs})"
    convicted = sum(entry.is_convicted for entry in state.quarantine.values())
    retired = [each.device.number for each in state.retired]
    covered_us = covered_times_us(project)
    ratios = [covered_us[m] / us for m, us in clean.covered_us.items() if m in covered_us]
    slowdowns = (f"{each - 1:+.2%}" for each in (slowdown, geometric_mean(ratios or [1.0])))
    print_row(
        name,
        len(state.row_results()),
        *slowdowns,
        len(run.events("fault")),
        convicted,
        len(state.quarantine) - convicted,
        retired or "",
        starts_text,
        f"{wall_s:.0f} s",
        f"{'; '.join(missed)}: see {folder}" if missed else "passed",
    )
    if not missed:
        shutil.rmtree(folder)
    return not missed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios).difference(SCENARIOS):
        parser.error(f"no scenario is named {', '.join(sorted(unknown))}")
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    passes = [run_scenario(name, arguments.against) for name in arguments.scenarios or SCENARIOS]
    return int(not all(passes))


if __name__ == "__main__":
    sys.exit(main())
