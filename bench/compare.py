"""gemmtune beside its peers on one real GPU: python -m bench.compare FOLDER [--stride 10]

Writes FOLDER/results.jsonl, the tuned files and timing tables; `python -m bench.tabulate FOLDER`
turns them into the tables of docs/performance.md.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

from bench import peers, recorded
from bench.workloads import ROUTER_LIST, WORKLOADS, sample, subset
from gemmtune.journal.files import RunFiles
from gemmtune.journal.store import read_state
from gemmtune.outcomes import Effort, Tuned
from gemmtune.outputs.aiter_untuned import untuned_lines
from gemmtune.search.neighbours import Neighbours
from gemmtune.search.screen import ranked
from gemmtune.supervisor.plan import Plan
from gemmtune.worker.messages import Tune

# Workloads that use the same kernels share a process, since loading them all takes a minute.
PROCESSES = (("router",), ("llama", "unrelated"), ("llama-fp8",))
SUBSET_WORKLOADS = ("router", "llama")
SUBSET_STRIDE = 10
REFINED = 60  # a table's leading solutions are timed again, more exactly


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--stride", type=int, default=10, help="of the full searches' sample")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True)  # a fresh one, or gemmtune would resume

    for workload in arguments.workloads:
        run_gemmtune(arguments.folder, workload)
    groups = [[name for name in group if name in arguments.workloads] for group in PROCESSES]
    groups = [group for group in groups if group]
    context = multiprocessing.get_context("spawn")
    loaded, turn = context.Barrier(len(groups), timeout=3600), context.Lock()
    processes = [
        context.Process(target=measure_group, args=(arguments, group, loaded, turn))
        for group in groups
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))


def note(folder: Path, **facts: object) -> None:
    with (folder / "results.jsonl").open("a") as file:
        print(json.dumps(facts), file=file)


def run_gemmtune(folder: Path, workload: str) -> None:
    """The real command, from start to exit."""
    source = ROUTER_LIST
    if workload != "router":
        source = folder / f"{workload}_untuned.csv"
        source.write_text("\n".join(untuned_lines(WORKLOADS[workload])) + "\n")
    output = folder / f"{workload}.csv"
    command = [sys.executable, "-m", "gemmtune", "-i", source, "-o", output, "--mp", "1"]
    began = time.perf_counter()
    with (folder / f"{workload}.log").open("w") as log:
        environment = os.environ | {"XDG_STATE_HOME": str(folder.absolute() / "state")}
        subprocess.run(command, stdout=log, stderr=log, env=environment, check=False)
    seconds = time.perf_counter() - began
    state = read_state(RunFiles.of(output))
    note(
        folder,
        kind="command",
        workload=workload,
        seconds=seconds,
        rows=len(state.rows()),
        audit_s=sum(row.audit_s for row in state.rows()),
        accused=len(state.quarantine) + sum(map(len, state.rejected.values())),
    )


def measure_group(arguments: argparse.Namespace, workloads: list[str], loaded, turn) -> None:
    from bench.gpu import Gpu

    try:
        gpu = Gpu()
        gpu.load_kernels(WORKLOADS[workloads[0]][2])
    finally:
        loaded.wait()
    folder, stride = arguments.folder, arguments.stride
    try:
        with turn:
            note(folder, kind="machine", description=gpu.description, stride=stride)
            for workload in workloads:
                for shape in WORKLOADS[workload]:
                    judge(
                        gpu, folder, workload, "all", *quick_methods(gpu, folder, workload, shape)
                    )
                if workload in SUBSET_WORKLOADS:
                    measure_subset(gpu, folder, workload)
    finally:
        loaded.wait()  # the slow part comes last, so that a run cut short has all the rest
    for workload in workloads:
        for shape in sample(workload, stride):
            with turn:
                measure_whole_space(gpu, folder, workload, shape)
            time.sleep(0.05)  # lets another process have its turn


def quick_methods(gpu, folder: Path, workload: str, shape) -> tuple[Tuned, dict]:
    ours = command_results(folder, workload)[shape]
    return ours, {
        "gemmtune": (ours.solution.index, ours.duration_s),
        "heuristic list": gpu.search(peers.heuristic_list, shape, ()),
    }


@cache
def command_results(folder: Path, workload: str) -> dict:
    return read_state(RunFiles.of(folder / f"{workload}.csv")).results


def measure_whole_space(gpu, folder: Path, workload: str, shape) -> None:
    ours, found = quick_methods(gpu, folder, workload, shape)
    with gpu.rig(shape) as rig:
        space, suggested = rig.problem.space, rig.problem.suggested
    found |= try_nvmath(gpu, shape) | search_in_full(gpu, shape, space)
    times_us = gpu.notebook.times_us
    judge(gpu, folder, workload, "sample", ours, found)
    leading = {index: index for index in [*suggested, *ranked(times_us)[:REFINED]]}
    times_us |= gpu.judge(shape, leading, rounds=3)
    recorded.save(
        folder / f"{workload}_m{shape.m}_n{shape.n}.npz", shape, space, suggested, times_us
    )


def measure_subset(gpu, folder: Path, workload: str) -> None:
    """gemmtune's worker code in this process, since the command cannot be given a subset."""
    neighbours = Neighbours()
    for shape in Plan(WORKLOADS[workload]).in_order():
        with gpu.rig(shape) as rig:
            space = subset(rig.problem.space, rig.problem.suggested, seed=1)
        ours, seconds = gpu.elect(Tune(shape, hints=neighbours.hints(shape)), space)
        neighbours.add(shape, ours.leaders, is_thorough=True)
        found = {"gemmtune": (ours.solution.index, seconds)}
        if shape in sample(workload, SUBSET_STRIDE):
            found |= search_in_full(gpu, shape, space)
        judge(gpu, folder, workload, "subset", ours, found)


def search_in_full(gpu, shape, space) -> dict[str, tuple[int, float]]:
    found = {name: gpu.search(method, shape, space) for name, method in peers.FULL_SEARCHES.items()}
    exhaustive, seconds = gpu.elect(Tune(shape, Effort.EXHAUSTIVE), space)
    return found | {"exhaustive": (exhaustive.solution.index, seconds)}


def try_nvmath(gpu, shape) -> dict[str, tuple[int, float]]:
    from bench.nvmath_peer import autotune

    try:
        return {} if shape.dtype.is_fp8 else {"nvmath-python": autotune(gpu, shape)}
    except Exception as error:  # it is optional, and fails in many ways
        print(f"no nvmath-python at {shape}: {error!r}")
        return {}


def judge(gpu, folder: Path, workload: str, space: str, ours: Tuned, found: dict) -> None:
    picks = {"default": ours.default.index, "default again": ours.default.index}
    picks |= {name: index for name, (index, _) in found.items()}
    note(
        folder,
        kind="shape",
        workload=workload,
        space=space,
        shape=[ours.shape.m, ours.shape.n, ours.shape.k],
        solutions=ours.solutions,
        looked_at=ours.solutions_timed,
        written_us=ours.time_us,
        audit_s=ours.audit_s,
        picks=picks,
        times_us=gpu.judge(ours.shape, picks),
        seconds={name: seconds for name, (_, seconds) in found.items()},
    )


if __name__ == "__main__":
    main()
