"""This script measures gemmtune beside its peers, or beside another checkout, on one real GPU.

    python -m bench.compare FOLDER [--against CHECKOUT] [--repeats N] [--no-peers]

It writes FOLDER/results.jsonl and the tuned files; bench.tabulate turns the first into the tables
of docs/performance.md. With --whole-space the peers also search all of cuBLASLt's solutions, which
takes half an hour and leaves timing tables for bench/replay.py.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING

from bench import peers, recorded
from bench.commands import OURS, THEIRS, checkout_path, others_output, tune_in_turns
from bench.workloads import ROUTER_LIST, WORKLOADS, in_tuning_order, sample, subset
from gemmtune.gemm import Shape, SolutionId
from gemmtune.inputs.lists.shape_list import untuned_lines
from gemmtune.journal.codes import Effort
from gemmtune.journal.files import RunFiles
from gemmtune.journal.records import Tuned
from gemmtune.journal.store import read_state
from gemmtune.search.neighbours import Neighbours
from gemmtune.search.screen import ranked

if TYPE_CHECKING:
    from bench.gpu import Gpu  # imports torch, so only the measuring processes do

# Workloads that use the same kernels share a process, since loading them all takes a minute.
PROCESSES = (("router", "one"), ("llama", "unrelated"), ("llama-fp8",))
SUBSET_WORKLOADS = ("router", "llama")
REFINED = 80  # a table's leading solutions are timed again, more exactly

Found = dict[str, tuple[SolutionId, float]]  # each method's pick and its seconds, by its name


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path)
    add("--stride", type=int, default=10, help="of the full searches' sample")
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    add("--against", type=checkout_path, metavar="CHECKOUT", help="time it and its picks too")
    add("--repeats", type=int, default=1, help="runs of each command, in alternating order")
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    add_exclusive("--whole-space", action="store_true")
    add_exclusive("--no-peers", action="store_true", help="time only the commands and their picks")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    arguments.folder.mkdir(parents=True)  # a fresh one, or gemmtune would resume

    for workload in arguments.workloads:
        run_commands(arguments.folder, workload, arguments.against, arguments.repeats)
        if arguments.against and workload in SUBSET_WORKLOADS and not arguments.no_peers:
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
    """Adds one record to the folder's results."""
    with (folder / "results.jsonl").open("a") as file:
        print(json.dumps(facts), file=file)


def output_of(folder: Path, workload: str) -> Path:
    return folder / f"{workload}.csv"


def run_commands(folder: Path, workload: str, other: Path | None, repeats: int) -> None:
    """Times the real command on a workload, from its start to its exit."""
    source, output = ROUTER_LIST, output_of(folder, workload)
    if workload != "router":
        source = folder / f"{workload}_untuned.csv"
        source.write_text("\n".join(untuned_lines(WORKLOADS[workload])) + "\n")
    runs_s = defaultdict(list)
    for run in tune_in_turns(source, output, other=other, repeats=repeats):
        runs_s[run.name].append(run.cost.seconds)
    state = read_state(RunFiles.of(output))
    note(
        folder,
        kind="command",
        workload=workload,
        seconds=mean(runs_s[OURS]),
        others_seconds=mean(runs_s[THEIRS]) if other else None,
        runs_seconds=runs_s,
        rows=len(state.row_results()),
        audit_s=sum(row.audit.duration_s for row in state.row_results()),
        accused=len(state.quarantine.keys() | {each.id for each in state.rejections()}),
    )


def measure_group(
    arguments: argparse.Namespace, workloads: list[str], loaded: Barrier, turn: Lock
) -> None:
    """Measures some workloads in this process, which uses the GPU only while it holds `turn`."""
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
                measure_every_shape(gpu, arguments, workload)
                if arguments.whole_space:
                    tune_in_process(gpu, folder, workload, "whole")
                if workload in SUBSET_WORKLOADS and not arguments.no_peers:
                    measure_subset(gpu, folder, workload, stride)
    finally:
        loaded.wait()  # the slow part comes last, so that a run cut short has all the rest
    if not arguments.whole_space:
        return
    for workload in workloads:
        for shape in sample(workload, stride):
            with turn:
                measure_whole_space(gpu, folder, workload, shape)
            time.sleep(0.05)  # lets another process have its turn


def measure_every_shape(gpu: Gpu, arguments: argparse.Namespace, workload: str) -> None:
    """Times each shape's picks in one pass: ours, the other checkout's and the heuristic list's."""
    output = output_of(arguments.folder, workload)
    ours, found_by_shape = command_results(output), {}
    for shape in WORKLOADS[workload]:
        found = {OURS: pick_and_seconds(ours[shape])}
        if arguments.against:
            found[THEIRS] = pick_and_seconds(command_results(others_output(output))[shape])
        if not arguments.no_peers:
            found["heuristic list"] = gpu.search(peers.heuristic_list, shape, ())
        found_by_shape[shape] = found
    for shape, found in found_by_shape.items():
        judge(gpu, arguments.folder, workload, "all", ours[shape], found)


def pick_and_seconds(result: Tuned) -> tuple[SolutionId, float]:
    return result.solution.index, result.search.duration_s


@cache
def command_results(output: Path) -> dict[Shape, Tuned]:
    return read_state(RunFiles.of(output)).results


def space_of(gpu: Gpu, shape: Shape, kind: str) -> tuple[dict, list[int]]:
    """Returns a shape's solutions, either "whole" or a "subset", and the library's suggestions."""
    with gpu.launcher(shape) as launcher:
        space, suggested = launcher.gemm.space, launcher.gemm.suggested
    if kind == "subset":
        return subset(space, suggested, seed=1), suggested
    return dict(space), suggested


def tune_in_process(
    gpu: Gpu, folder: Path, workload: str, kind: str
) -> dict[Shape, tuple[Tuned, float]]:
    """Runs gemmtune's worker code on the peers' terms: no start-up, and the library's code loaded.

    `search_subsets_in` calls this function of another checkout, so its arguments must stay.
    """
    from bench.gpu import row_job

    neighbours = gpu.link.neighbours = Neighbours()
    results = {}
    for shape in in_tuning_order(WORKLOADS[workload]):
        space = space_of(gpu, shape, kind)[0] if kind == "subset" else None
        results[shape] = gpu.tune(row_job(shape, hints=neighbours.hints(shape)), space)
        neighbours.add(shape, results[shape][0].search.leaders, is_thorough=True)
    seconds = [round(results[shape][1], 4) for shape in WORKLOADS[workload]]
    note(folder, kind="search", workload=workload, space=kind, seconds=seconds)
    return results


def load_subsets(gpu: Gpu, workload: str) -> None:
    """Launches each solution of the subsets once, so that no search pays for loading its code.

    `search_subsets_in` calls this function of another checkout, so its arguments must stay.
    """
    seen: set[int] = set()

    def launch_each(run: peers.Run, suggested: Sequence[int], space: Iterable[int]) -> int:
        for index in space:
            if index not in seen and run(index, 0, 1) is not None:
                seen.add(index)
        return suggested[0]

    for shape in WORKLOADS[workload]:
        gpu.search(launch_each, shape, space_of(gpu, shape, "subset")[0])


def search_subsets_in(checkout: Path, folder: Path, workload: str) -> None:
    """Times another checkout's search of the subsets, with that checkout's own benchmark code."""
    theirs = folder.absolute() / "other"
    theirs.mkdir(exist_ok=True)
    program = f"""from pathlib import Path
from bench.compare import load_subsets, tune_in_process
from bench.gpu import Gpu
gpu = Gpu()
load_subsets(gpu, {workload!r})
tune_in_process(gpu, Path({str(theirs)!r}), {workload!r}, "subset")"""
    subprocess.run([sys.executable, "-c", program], cwd=checkout, check=True)
    seconds = json.loads((theirs / "results.jsonl").read_text().splitlines()[-1])["seconds"]
    note(folder, kind="search", workload=workload, space="other's subset", seconds=seconds)


def measure_subset(gpu: Gpu, folder: Path, workload: str, stride: int) -> None:
    """Lets every method search the same subsets, and times their picks."""
    load_subsets(gpu, workload)
    results = tune_in_process(gpu, folder, workload, "subset")
    for shape in sample(workload, stride):
        ours, seconds = results[shape]
        found = search_in_full(gpu, shape, space_of(gpu, shape, "subset")[0])
        found[OURS] = ours.solution.index, seconds
        judge(gpu, folder, workload, "subset", ours, found)


def measure_whole_space(gpu: Gpu, folder: Path, workload: str, shape: Shape) -> None:
    """Lets every method search all of a shape's solutions, and records their times as a table."""
    ours = command_results(output_of(folder, workload))[shape]
    found: Found = {OURS: pick_and_seconds(ours)}
    found["heuristic list"] = gpu.search(peers.heuristic_list, shape, ())
    space, suggested = space_of(gpu, shape, "whole")
    found |= search_in_full(gpu, shape, space)
    rough_times_us = gpu.link.rough_times_us
    single_launches_us = dict(gpu.link.single_launches_us)  # the separate pass adds its own
    judge(gpu, folder, workload, "whole", ours, found | try_nvmath(gpu, shape))
    picks = [index for index, _ in found.values()]
    leading = {index: index for index in [*suggested, *picks, *ranked(rough_times_us)[:REFINED]]}
    table = recorded.from_samples(
        shape,
        space,
        suggested,
        single_launches_us=single_launches_us,
        rough_times_us=rough_times_us,
        refined_us=gpu.judge(shape, leading, rounds=3),
    )
    recorded.save(folder / f"{workload}_m{shape.m}_n{shape.n}.npz", table)


def search_in_full(gpu: Gpu, shape: Shape, space: dict) -> Found:
    """Runs each method that tries every solution.

    Ours goes first, so that the peers do not pay for any code that is still to be loaded.
    """
    from bench.gpu import row_job

    exhaustive, seconds = gpu.tune(row_job(shape, effort=Effort.EXHAUSTIVE), space)
    found: Found = {
        name: gpu.search(method, shape, space) for name, method in peers.FULL_SEARCHES.items()
    }
    found["exhaustive"] = exhaustive.solution.index, seconds
    return found


def try_nvmath(gpu: Gpu, shape: Shape) -> Found:
    """Returns nvmath-python's pick, or nothing where that cannot tune the shape."""
    from bench.nvmath_peer import autotune

    try:
        return {} if shape.dtype.is_fp8 else {"nvmath-python": autotune(gpu, shape)}
    except Exception as error:  # it is optional, and fails in many ways
        print(f"no nvmath-python at {shape}: {error!r}")
        return {}


def judge(gpu: Gpu, folder: Path, workload: str, space: str, ours: Tuned, found: Found) -> None:
    """Times the methods' picks and the default, which runs twice, and records the figures."""
    assert ours.default, f"the library has no default for {ours.shape}"
    picks = {"default": ours.default.solution.index, "default again": ours.default.solution.index}
    picks |= {name: index for name, (index, _) in found.items()}
    note(
        folder,
        kind="shape",
        workload=workload,
        space=space,
        shape=[ours.shape.m, ours.shape.n, ours.shape.k],
        solutions=ours.search.solutions,
        solutions_timed=ours.search.solutions_timed,
        written_us=ours.time_us,
        audit_s=ours.audit.duration_s,
        picks=picks,
        times_us=gpu.judge(ours.shape, picks),
        seconds={name: seconds for name, (_, seconds) in found.items()},
    )


if __name__ == "__main__":
    main()
