"""gemmtune beside its peers on one real GPU: python -m bench.compare FOLDER [--against CHECKOUT]

Writes FOLDER/results.jsonl and the tuned files; bench.tabulate turns the first into the tables of
docs/performance.md. With --whole-space the peers also search all of cuBLASLt's solutions, which
takes half an hour and leaves timing tables for bench/replay.py.
"""

import argparse
import inspect
import json
import multiprocessing
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

from bench import peers, recorded
from bench.commands import cost_to_tune
from bench.workloads import ROUTER_LIST, WORKLOADS, sample, subset
from gemmtune.inputs.lists.shape_list import untuned_lines
from gemmtune.ipc.messages import Tune
from gemmtune.journal.files import RunFiles
from gemmtune.journal.records import Effort, Tuned
from gemmtune.journal.store import read_state
from gemmtune.search.neighbours import Neighbours
from gemmtune.search.screen import ranked
from gemmtune.supervisor.plan import Plan

# Workloads that use the same kernels share a process, since loading them all takes a minute.
PROCESSES = (("router", "one"), ("llama", "unrelated"), ("llama-fp8",))
SUBSET_WORKLOADS = ("router", "llama")
REFINED = 80  # a table's leading solutions are timed again, more exactly


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--stride", type=int, default=10, help="of the full searches' sample")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--whole-space", action="store_true")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="time that one too")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True)  # a fresh one, or gemmtune would resume

    for workload in arguments.workloads:
        run_gemmtune(arguments.folder, workload, arguments.against)
        if arguments.against and workload in SUBSET_WORKLOADS:
            search_subsets_in(arguments.against, arguments.folder, workload)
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


def run_gemmtune(folder: Path, workload: str, other: Path | None) -> None:
    """The real command, from start to exit."""
    source, output = ROUTER_LIST, folder / f"{workload}.csv"
    if workload != "router":
        source = folder / f"{workload}_untuned.csv"
        source.write_text("\n".join(untuned_lines(WORKLOADS[workload])) + "\n")
    seconds = cost_to_tune(source, output).seconds
    others_output = folder / f"{workload}_other.csv"
    others_s = other and cost_to_tune(source, others_output, checkout=other).seconds
    state = read_state(RunFiles.of(output))
    note(
        folder,
        kind="command",
        workload=workload,
        seconds=seconds,
        others_seconds=others_s,
        rows=len(state.row_results()),
        audit_s=sum(row.audit.duration_s for row in state.row_results()),
        accused=len(state.quarantine) + sum(map(len, state.rejected.values())),
    )


def measure_group(arguments: argparse.Namespace, workloads: list[str], loaded, turn) -> None:
    from bench.gpu import Gpu

    try:
        gpu = Gpu()
        if arguments.whole_space:
            gpu.load_kernels(WORKLOADS[workloads[0]][:3][-1])
    finally:
        loaded.wait()
    folder, stride = arguments.folder, arguments.stride
    try:
        with turn:
            note(folder, kind="machine", description=gpu.description, stride=stride)
            for workload in workloads:
                shapes = WORKLOADS[workload]
                for ours, found in [quick_methods(gpu, folder, workload, each) for each in shapes]:
                    judge(gpu, folder, workload, "all", ours, found)
                if arguments.whole_space:
                    tune_in_process(gpu, folder, workload, "whole")
                if workload in SUBSET_WORKLOADS:
                    measure_subset(gpu, folder, workload, stride)
    finally:
        loaded.wait()  # the slow part comes last, so that a run cut short has all the rest
    for workload in workloads if arguments.whole_space else ():
        for shape in sample(workload, stride):
            with turn:
                measure_whole_space(gpu, folder, workload, shape)
            time.sleep(0.05)  # lets another process have its turn


def quick_methods(gpu, folder: Path, workload: str, shape) -> tuple[Tuned, dict]:
    ours = command_results(folder, workload)[shape]
    return ours, {
        "gemmtune": (ours.solution.index, ours.search.duration_s),
        "heuristic list": gpu.search(peers.heuristic_list, shape, ()),
    }


@cache
def command_results(folder: Path, workload: str) -> dict:
    return read_state(RunFiles.of(folder / f"{workload}.csv")).results


def space_of(gpu, shape, kind: str) -> tuple[dict, list[int]]:
    """The solutions, and the library's suggestions."""
    with gpu.launcher(shape) as launcher:
        space, suggested = launcher.gemm.space, launcher.gemm.suggested
    return subset(space, suggested, seed=1) if kind == "subset" else space, suggested


def tune_in_process(gpu, folder: Path, workload: str, kind: str) -> dict:
    """gemmtune's worker code on the peers' options: no start-up, and the library's code loaded."""
    neighbours = gpu.link.neighbours = Neighbours()
    results = {}
    for shape in Plan(WORKLOADS[workload]).in_order():
        space = space_of(gpu, shape, kind)[0] if kind == "subset" else None
        results[shape] = gpu.tune(Tune(shape, hints=neighbours.hints(shape)), space)
        neighbours.add(shape, results[shape][0].search.leaders, is_thorough=True)
    seconds = [round(results[shape][1], 4) for shape in WORKLOADS[workload]]
    note(folder, kind="search", workload=workload, space=kind, seconds=seconds)
    return results


def load_subsets(gpu, workload: str) -> None:
    """The library loads code in a first launch. No search should be charged for that."""
    seen = set()

    def launch_each(run, suggested, space) -> None:
        seen.update(
            [index for index in space if index not in seen and run(index, 0, 1) is not None]
        )

    for shape in WORKLOADS[workload]:
        gpu.search(launch_each, shape, space_of(gpu, shape, "subset")[0])


def search_subsets_in(checkout: Path, folder: Path, workload: str) -> None:
    """With that checkout's own `tune_in_process`."""
    (theirs := folder.absolute() / "other").mkdir(exist_ok=True)
    program = f"""from bench.compare import *
from bench.gpu import Gpu
{inspect.getsource(load_subsets)}
load_subsets(gpu := Gpu(), {workload!r})
tune_in_process(gpu, Path({str(theirs)!r}), {workload!r}, "subset")"""
    subprocess.run([sys.executable, "-c", program], cwd=checkout, check=True)
    seconds = json.loads((theirs / "results.jsonl").read_text().splitlines()[-1])["seconds"]
    note(folder, kind="search", workload=workload, space="other's subset", seconds=seconds)


def measure_subset(gpu, folder: Path, workload: str, stride: int) -> None:
    load_subsets(gpu, workload)
    results = tune_in_process(gpu, folder, workload, "subset")
    for shape in sample(workload, stride):
        ours, seconds = results[shape]
        found = search_in_full(gpu, shape, space_of(gpu, shape, "subset")[0])
        found["gemmtune"] = ours.solution.index, seconds
        judge(gpu, folder, workload, "subset", ours, found)


def measure_whole_space(gpu, folder: Path, workload: str, shape) -> None:
    ours, found = quick_methods(gpu, folder, workload, shape)
    space, suggested = space_of(gpu, shape, "whole")
    found |= search_in_full(gpu, shape, space)
    rough_times_us, glances_us = gpu.link.rough_times_us, dict(gpu.link.glances_us)
    judge(gpu, folder, workload, "whole", ours, found | try_nvmath(gpu, shape))
    picks = [index for index, _ in found.values()]
    leading = {index: index for index in [*suggested, *picks, *ranked(rough_times_us)[:REFINED]]}
    table = recorded.from_samples(
        shape,
        space,
        suggested,
        single_launches_us=glances_us,
        rough_times_us=rough_times_us,
        refined_us=gpu.judge(shape, leading, rounds=3),
    )
    recorded.save(folder / f"{workload}_m{shape.m}_n{shape.n}.npz", table)


def search_in_full(gpu, shape, space) -> dict[str, tuple[int, float]]:
    """Ours goes first, so that the peers do not pay for any code that is still to be loaded."""
    exhaustive, seconds = gpu.tune(Tune(shape, Effort.EXHAUSTIVE), space)
    found = {name: gpu.search(method, shape, space) for name, method in peers.FULL_SEARCHES.items()}
    return found | {"exhaustive": (exhaustive.solution.index, seconds)}


def try_nvmath(gpu, shape) -> dict[str, tuple[int, float]]:
    from bench.nvmath_peer import autotune

    try:
        return {} if shape.dtype.is_fp8 else {"nvmath-python": autotune(gpu, shape)}
    except Exception as error:  # it is optional, and fails in many ways
        print(f"no nvmath-python at {shape}: {error!r}")
        return {}


def judge(gpu, folder: Path, workload: str, space: str, ours: Tuned, found: dict) -> None:
    picks = {"default": ours.default.solution.index, "default again": ours.default.solution.index}
    picks |= {name: index for name, (index, _) in found.items()}
    note(
        folder,
        kind="shape",
        workload=workload,
        space=space,
        shape=[ours.shape.m, ours.shape.n, ours.shape.k],
        solutions=ours.search.solutions,
        looked_at=ours.search.solutions_timed,
        written_us=ours.time_us,
        audit_s=ours.audit.duration_s,
        picks=picks,
        times_us=gpu.judge(ours.shape, picks),
        seconds={name: seconds for name, (_, seconds) in found.items()},
    )


if __name__ == "__main__":
    main()
