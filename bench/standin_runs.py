"""Full-size runs that are too slow for CI: the 107 router shapes on 8 stand-in gfx1201 GPUs.

    python -m bench.standin_runs [SCENARIO...]

`clean` has no fault. A kind of fault goes on every kernel that won the clean run. `random-N` has
rare faults on any kernel, five in six of them on one GPU.
"""

import argparse
import shutil
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.support import REPOSITORY, Gpus, Project, Run

SHAPES = REPOSITORY / "shapes" / "router_gemm_bf16_to_fp32_untuned.csv"
SHAPE_COUNT, GPU_COUNT = 107, 8
KINDS = ("abort", "flaky", "sticky", "hang", "segv", "nan", "wrong", "partial")
SEEDS = {f"random-{seed}": seed for seed in range(1, 7)}
SCENARIOS = ("clean", *KINDS, *SEEDS)
COLUMNS = ("Scenario", "Rows", "Faults", "Quarantined", "Worker starts", "Wall time", "Outcome")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument(
        "--random-share", type=float, default=1e-3, metavar="P", help="random faults per launch"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios).difference(SCENARIOS):
        parser.error(f"no scenario is named {', '.join(sorted(unknown))}")
    return arguments


def gpus_for(scenario: str, winners: set[str], random_share: float) -> Gpus:
    if seed := SEEDS.get(scenario):
        options = ("--fault", "flaky=.", "--flaky-share", random_share, "--flaky-gpu", 0)
        return Gpus(GPU_COUNT, "--seed", seed, *options, arch="gfx1201")
    faults = {scenario: sorted(winners)} if scenario in KINDS else {}
    return Gpus(GPU_COUNT, arch="gfx1201", **faults)


def misses(scenario: str, project: Project, run: Run, winners: set[str]) -> list[str]:
    if run.status != 0:
        return [f"exit status {run.status}"]
    faulted = {fault["kernel"] for fault in run.events("fault")}
    faulty = faulted | (winners if scenario in KINDS else set())
    quarantined = {entry["kernel"] for entry in project.quarantine()}
    checks = {
        "a shape has no row": len(project.rows()) != SHAPE_COUNT,
        "a row names a faulty kernel": project.kernels_in_rows() & faulty,
        "an innocent kernel is quarantined": quarantined - faulted,
        "two workers shared a GPU": run.events("shared"),
        "a worker was restarted": scenario == "clean" and len(run.events("start")) > GPU_COUNT,
        "nothing faulted": scenario in SEEDS and not faulted,
    }
    return [miss for miss, happened in checks.items() if happened]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> int:
    arguments = parse()
    wanted = set(arguments.scenarios or SCENARIOS)
    if wanted.intersection(KINDS):
        wanted.add("clean")
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    winners: set[str] = set()
    has_missed = False
    for scenario in filter(wanted.__contains__, SCENARIOS):
        folder = Path(tempfile.mkdtemp(prefix=f"gemmtune-{scenario}-"))
        with closing(Project(folder)) as project:
            shutil.copy(SHAPES, project.input)
            gpus, began = gpus_for(scenario, winners, arguments.random_share), time.monotonic()
            run = project.start("--mp", GPU_COUNT, on=gpus).finish()
            wall_s = time.monotonic() - began
        missed = misses(scenario, project, run, winners)
        rows = project.rows() if project.output.exists() else []
        quarantine = project.state().quarantine if project.files.journal.exists() else {}
        counts = map(len, (rows, run.events("fault"), quarantine, run.events("start")))
        outcome = f"{'; '.join(missed)}: see {folder}" if missed else "passed"
        print_row(scenario, *counts, f"{wall_s:.0f} s", outcome)
        if scenario == "clean":
            winners = {row["kernelName"] for row in rows}
        if missed:
            has_missed = True
        else:
            shutil.rmtree(folder)
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
