"""This script tunes among mixed faults, after which nothing may be lost, misjudged or left behind.

    python -m bench.soak [--faults N] [--seed N] [--scripted]

Workers are real processes on the stand-in, and each fault costs a start of about 2.5 CPU-seconds.
With --scripted the supervisor's decisions are real, and a function plays the workers.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import cycle
from pathlib import Path

import psutil

from tests.supervisor.faults.world import CAUSES, World
from tests.support import Gpus, Project, Run, shape

SHAPES = [shape(m, n, k) for m in (8, 48, 200) for n, k in ((64, 1024), (256, 128))]
OTHER_LAYER = shape(1, 16, 16)  # no kernel is ever launched there
CRASHES = ("abort", "sticky", "segv", "exit", "linger", "hang", "flaky", "reset")
# These show only in a winner, so they go on the fastest kernels.
HIDDEN = ("overread", "wrong", "wrap4g", "poison", "underread", "nan", "overwrite", "partial")
REAL_GPUS, SCRIPTED_GPUS = 2, 8
FAULTS_A_KERNEL = 3  # the first, and two in its retrial
_EXIT_GRACE_S = 10


def scripted(faults: int, seed: int) -> tuple[Counter[str], int, list[str]]:
    """Soaks the supervisor alone. It returns the faults, the quarantine's size and the misses."""
    count, kinds = faults // FAULTS_A_KERNEL, [kind for kind in CAUSES if kind != "poison"]
    faulty = [kinds[number % len(kinds)] for number in range(count)]
    world = World(seed, SCRIPTED_GPUS, count // 3 + 1, 2 * count + 10, faulty).run()
    rows = world.state.row_results()
    checks = {
        "a shape has no row": len(rows) != len(world.shapes),
        "a row names a faulty kernel": any(row.solution in world.kinds for row in rows),
        "an innocent kernel is quarantined": world.innocents(),
        "a sound GPU was retired": world.retired(),
    }
    deaths = Counter({"deaths of workers": world.worker_starts - SCRIPTED_GPUS})
    return (
        deaths,
        len(world.state.quarantine),
        [miss for miss, happened in checks.items() if happened],
    )


def real(faults: int, seed: int) -> tuple[Counter[str], int, list[str]]:
    """Soaks real workers. It returns the faults, the quarantine's size and the misses."""
    folder = Path(tempfile.mkdtemp(prefix="gemmtune-soak-"))
    temporary = folder / "tmp"
    temporary.mkdir()
    with closing(Project(folder / "clean")) as clean, closing(Project(folder / "soak")) as project:
        clean.write_shapes(*SHAPES)
        clean_run = clean.tune("--exhaustive", on=Gpus(1, "--trace", arch="gfx1201"))
        kernels = lay_faults(clean_run, faults // FAULTS_A_KERNEL, random.Random(seed))
        on = Gpus(REAL_GPUS, "--seed", seed, "--flaky-share", 0.5, arch="gfx1201", **kernels)
        project.write_shapes(*SHAPES)
        run = project.start("--exhaustive", "--timeout", 5, on=on, env={"TMPDIR": str(temporary)})
        psutil.Process(run.pid).wait()  # a long soak outlasts the patience of `finish`
    faulty = {kernel for some in kernels.values() for kernel in some}
    state = project.state()
    quarantined = {entry.solution.kernel for entry in state.quarantine.values()}
    checks = {
        "a shape has no row": len(project.rows()) != len(SHAPES),
        "a row names a faulty kernel": project.kernels_in_rows() & faulty,
        "an innocent kernel is quarantined": quarantined - faulty,
        "a wrong kernel may serve another layer": any(
            state.table.may_serve(OTHER_LAYER, each.solution) for each in state.rejections()
        ),
        "a sound GPU was retired": state.retired,
        "two workers shared a GPU": run.events("shared"),
        "the supervisor crashed": "Traceback" in run.stderr,
        "a process was left behind": psutil.wait_procs(processes_of(run), _EXIT_GRACE_S)[1],
        "a file was left behind": [*temporary.iterdir(), *litter(project)],
    }
    misses = [f"{miss} (see {folder})" for miss, happened in checks.items() if happened]
    met = Counter(fault["kind"] for fault in run.events("fault"))
    met["wrong output"] = len(state.rejections())  # the stand-in logs only crashes
    if not misses:
        shutil.rmtree(folder)
    return met, len(quarantined), misses


def lay_faults(clean_run: Run, count: int, rng: random.Random) -> dict[str, list[str]]:
    """Chooses `count` kernels to be faulty, and returns their names by the kind of fault."""
    rankings = [sorted(times, key=times.get) for times in clean_run.model_times_us().values()]
    fastest_first = list(dict.fromkeys(k for rank in zip(*rankings, strict=False) for k in rank))
    hidden = fastest_first[: min(count // 3, 2 * len(HIDDEN))]
    others = sorted({kernel for ranking in rankings for kernel in ranking}.difference(hidden))
    if count - len(hidden) >= len(others):
        sys.exit(f"--faults is too large: the library has {len(others) + len(hidden)} kernels")
    kernels: dict[str, list[str]] = {}
    for kinds, chosen in ((HIDDEN, hidden), (CRASHES, rng.sample(others, count - len(hidden)))):
        for kind, kernel in zip(cycle(kinds), chosen):
            kernels.setdefault(kind, []).append(kernel)
    return kernels


def processes_of(run: Run) -> list[psutil.Process]:
    """Returns the living processes that the run has started, whatever their parent is now."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("STANDIN_STATE") == str(run.records):
                found.append(process)
    return found


def litter(project: Project) -> set[Path]:
    """Returns the files in the project's folders that no run is meant to leave."""
    files = project.files
    kept = {project.input, project.folder / "runs", files.output.parent}
    kept |= {files.output, files.journal, files.lock, files.logs, Path(f"{files.output}.exports")}
    return {*project.folder.iterdir(), *files.output.parent.iterdir()} - kept


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--faults", type=int, default=1000, metavar="N", help="about how many")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--scripted", action="store_true", help="no processes; takes seconds")
    arguments, began = parser.parse_args(), time.monotonic()
    if arguments.faults < FAULTS_A_KERNEL:
        parser.error(f"--faults is at least {FAULTS_A_KERNEL}")
    soak, workers = (
        (scripted, f"scripted, with no processes, on {SCRIPTED_GPUS} GPUs")
        if arguments.scripted
        else (real, f"real processes, on {REAL_GPUS} stand-in gfx1201 GPUs")
    )
    print(f"Workers: {workers}. Seed {arguments.seed}.", flush=True)
    met, quarantined, misses = soak(arguments.faults, arguments.seed)
    print(f"{met.total()} faults: {', '.join(f'{n} {kind}' for kind, n in met.most_common())}.")
    print(f"{quarantined} kernels quarantined, in {time.monotonic() - began:.0f} s.")
    print("\n".join(f"FAILED: {miss}" for miss in misses) or "Passed.")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
