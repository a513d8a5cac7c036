"""This script tunes vLLM's Triton kernels for a model, and then times what vLLM would pick.

    python -m bench.triton_kernels FOLDER [--model qwen3-32b-fp8] [--up-to M] [--skip PART ...]

vLLM must be importable; the folder that `python -m tests.real_vllm` prints first will do. Tuning
starts from an empty compile cache. A separate pass then takes 30 token counts, drawn log-uniformly,
and times vLLM's own pick, that pick again (the noise), and its pick with our files switched on.
Experts get routes there that tuning never saw. Two more parts can be skipped: `script` times vLLM's
own tuning script on a sample, and `full` tries all its settings that fit, at two rows.
Every figure goes to FOLDER/results.jsonl; `--results FILE` prints the tables from one.
"""

import argparse
import math
import os
import random
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean, median
from typing import Any
from unittest.mock import patch

import msgspec
import psutil

from bench.commands import HERE, run_command
from bench.results_file import add_record, records_by_kind
from bench.tabulate import table
from bench.vllm_scripts import SAMPLED_SETTINGS, estimate_seconds, settings_of_script
from gemmtune import vllm_plugin
from gemmtune.backends.discovery import find_devices
from gemmtune.backends.protocol import RefusedLaunchError
from gemmtune.backends.worker_backends import Backends, open_backends
from gemmtune.exports.folder import exports_folder
from gemmtune.gemm import DType, Placement, RoutedExperts, Scale, Shape
from gemmtune.inputs.models.triton_layers import ROW_SIZES
from gemmtune.inputs.triton_calls import block_fp8_call, experts_call
from gemmtune.journal.files import RunFiles
from gemmtune.journal.store import read_state
from gemmtune.search.race import launches_to_fill
from gemmtune.vllm_kernels import TILE_KEYS, launch_settings_of, solution_id_of

# N and K of one GPU's block-scaled layers.
GEMMS = {
    "qwen3-32b-fp8": [(1280, 5120), (5120, 1024), (6400, 5120), (5120, 3200)],  # at TP 8
    "deepseek-v3": [
        *((2112, 7168), (3072, 1536), (4096, 512), (7168, 2048)),
        *((4608, 7168), (7168, 2304), (512, 7168), (7168, 256)),
    ],  # at TP 8
}
# The width, the hidden size, the experts and how many are chosen.
EXPERTS = {"qwen3-30b-a3b": (768, 2048, 128, 8), "mixtral": (7168, 4096, 8, 2)}  # at TP 1 and 2
# This one is tuned as a whole model, from its config, and the others from lists of those layers.
WHOLE_MODEL = "qwen3-32b-fp8"
_WHOLE_MODEL_CONFIG = {
    **{"model_type": "qwen3", "dtype": "bfloat16", "num_hidden_layers": 64, "vocab_size": 151936},
    **{"hidden_size": 5120, "intermediate_size": 25600, "head_dim": 128},
    **{"num_attention_heads": 64, "num_key_value_heads": 8},
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}
SIZES, ROUNDS, INTERVAL_US = 30, 5, 1000
SETS_OF_ROUTES, _BEYOND_TUNINGS_SEEDS = 2, 1 << 24
FULLY_SEARCHED_SIZES, FINALISTS = (64, 2048), 8


def calls_of(model: str, gfx: str) -> list[Shape]:
    if model in GEMMS:
        return [block_fp8_call(1, n, k, DType.BF16, gfx) for n, k in GEMMS[model]]
    width, hidden, count, chosen = EXPERTS[model]
    plain = Shape(1, width, hidden, DType.BF16, DType.BF16)
    return [experts_call(plain, RoutedExperts(count, chosen, count), Scale.NONE, gfx)]


def write_source(folder: Path, model: str, calls: list[Shape], up_to: int) -> list[object]:
    """Writes what is to be tuned, and returns the arguments that name it."""
    if model == WHOLE_MODEL:
        (source := folder / "config.json").write_bytes(msgspec.json.encode(_WHOLE_MODEL_CONFIG))
        # The flag would also raise lm_head's bound, which is lower by default.
        return ["-i", source, "--tp", 8, *(["--up-to", up_to] if up_to < ROW_SIZES[-1] else [])]
    shapes = [call.with_m(m) for call in calls for m in ROW_SIZES if m <= up_to]
    (source := folder / "shapes.json").write_bytes(msgspec.json.encode({"shapes": shapes}))
    return ["-i", source, "--up-to", up_to]


def tune(results: Path, source: list[object]) -> Path:
    """Runs the command, and notes its time and the peak memory of its compiling processes."""
    folder, peaks_mb, has_ended = results.parent, [0.0], threading.Event()

    def watch() -> None:
        while not has_ended.wait(0.5):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if "compile_process" in " ".join(child.cmdline()):
                        peaks_mb.append(child.memory_info().rss / 1e6)

    threading.Thread(target=watch, daemon=True).start()
    output = folder / "tuned.csv"
    ended = run_command([*source, "-o", output, "--mp", 1], folder / "tune.log", HERE)
    has_ended.set()
    binaries = len(list(Path(os.environ["TRITON_CACHE_DIR"]).glob("*/__grp__*")))
    add_record(
        results, kind="command", **ended._asdict(), compiler_mb=max(peaks_mb), binaries=binaries
    )
    return output


def vllms_picks(calls: list[Shape], sizes: list[int]) -> list[list[str]]:
    """Returns what vLLM's own look-ups give each layer at each size, in this environment."""
    from gemmtune.backends.vllm.launchers import BlockFp8Launcher, ExpertsLauncher

    vllm_plugin.register()
    launchers = [(ExpertsLauncher if c.experts else BlockFp8Launcher)(c) for c in calls]
    return [[solution_id_of(each.default_settings(m)) for m in sizes] for each in launchers]


def picks_with_our_files(output: Path, calls: list[Shape], sizes: list[int]) -> list[list[str]]:
    """Asks in a process of its own, since vLLM remembers the files that it has read."""
    folder = exports_folder(output)
    files = {vllm_plugin.FOLDER_VARIABLE: "vllm_block_fp8", "VLLM_TUNED_CONFIG_FOLDER": "vllm_moe"}
    variables = {name: str(folder / its) for name, its in files.items() if (folder / its).exists()}
    asked = msgspec.json.encode([calls, sizes]).decode()
    command = [sys.executable, "-m", __spec__.name, "--print-picks", asked]
    printed = subprocess.check_output(command, env=os.environ | variables, cwd=HERE)
    return msgspec.json.decode(printed.splitlines()[-1])


def time_us(gemm: Any, solution_id: str, launches: int) -> float:
    gemm.arrange(Placement.ROTATING, solution_id)
    for _ in range(3):  # a sample is void if the host was late
        gemm.start_timing(solution_id, launches)
        if (found_us := gemm.finish_timing()) > 0:
            # A GPU that is busy throughout slows down.
            time.sleep(found_us * gemm.timed_launches(launches) / 1e6)
            return found_us
    return math.inf


def times_in_turns_us(gemm: Any, solution_ids: list[str]) -> list[float]:
    launches = launches_to_fill(INTERVAL_US, time_us(gemm, solution_ids[0], 1))
    rounds = [[time_us(gemm, each, launches) for each in solution_ids] for _ in range(ROUNDS)]
    return [median(samples_us) for samples_us in zip(*rounds, strict=True)]


def opened(backends: Backends, shape: Shape) -> Any:
    from gemmtune.backends.triton_operands import make_triton_operands
    from gemmtune.gemm import OperandValues

    backend = backends.for_shape(shape)
    gemm = backend.open(shape)
    gemm.load(make_triton_operands(shape, backend.torch_device, OperandValues.RANDOM))
    return gemm


def other_routes(number: int) -> AbstractContextManager[object]:
    """Has experts timed on draws of routes that tuning never saw, which may not suit its picks."""
    from gemmtune.backends.triton_operands import TokenSpread, draw_routes

    def draw(experts: RoutedExperts, tokens: int, spread: TokenSpread, seed: int) -> Any:
        return draw_routes(experts, tokens, spread, seed + (number + 1) * _BEYOND_TUNINGS_SEEDS)

    return patch("gemmtune.backends.vllm.timed_routes.draw_routes", draw)


def mean_times_us(backends: Backends, shape: Shape, solution_ids: list[str]) -> list[float]:
    by_routes = []
    for number in range(SETS_OF_ROUTES if shape.experts else 1):
        with closing(opened(backends, shape)) as gemm, other_routes(number):
            by_routes.append(times_in_turns_us(gemm, solution_ids))
    return [mean(times_us) for times_us in zip(*by_routes, strict=True)]


def time_picks(
    results: Path, backends: Backends, output: Path, calls: list[Shape], up_to: int
) -> None:
    rng = random.Random(0)
    sizes = sorted(round(up_to ** rng.random()) for _ in range(SIZES))
    picks = vllms_picks(calls, sizes), picks_with_our_files(output, calls, sizes)
    for call, of_vllm, of_ours in zip(calls, *picks, strict=True):
        for m, theirs, ours in zip(sizes, of_vllm, of_ours, strict=True):
            times_us = mean_times_us(backends, call.with_m(m), [theirs, ours, theirs])
            by_name = dict(zip(("vllm", "gemmtune", "vllm again"), times_us, strict=True))
            add_record(results, kind="size", n=call.n, k=call.k, m=m, pick=ours, times_us=by_name)


def _may_fit(solution_id: str, shape: Shape, shared_bytes: int) -> bool:
    """Says no if the stages of both operands' tiles alone exceed the GPU's shared memory.

    The search has a rule of its own, which must not choose what the search is compared with.
    """
    settings = launch_settings_of(solution_id)
    tile_m, tile_n, tile_k = (settings[key] for key in TILE_KEYS)
    stage_bytes = (tile_m + tile_n) * tile_k * shape.dtype.size_bytes
    return stage_bytes * (settings["num_stages"] - 1) <= shared_bytes


def search_in_full(results: Path, backends: Backends, output: Path, shape: Shape) -> None:
    """Times every setting of vLLM's script at one row, and its finalists beside our pick."""
    from gemmtune.backends.vllm.binaries import current_target

    shared_bytes = current_target().shared_bytes
    space = [each for each in settings_of_script(shape) if _may_fit(each, shape, shared_bytes)]
    ours = read_state(RunFiles.of(output)).results[shape].solution.index
    began, rough_us = time.perf_counter(), {}
    with closing(opened(backends, shape)) as gemm:
        gemm.start_compiling(space, [shape.m])
        for solution_id in space:
            with suppress(RefusedLaunchError):
                if gemm.workspace_bytes(solution_id) is not None:
                    rough_us[solution_id] = round(time_us(gemm, solution_id, 2), 2)
        finalists = sorted(rough_us, key=rough_us.__getitem__)[:FINALISTS]
        ours_us, *others_us = times_in_turns_us(gemm, [ours, *finalists])
    add_record(
        results,
        kind="full search",
        shape=str(shape),
        seconds=time.perf_counter() - began,
        behind=ours_us / min(others_us) - 1,
        rough_us=rough_us,
    )


def print_tables(results: Path) -> None:
    records, by_layer = records_by_kind(results), defaultdict(list)
    for each in records["command"]:
        print(
            f"Tuning took {each['seconds']:.0f} s, made {each['binaries']:,} binaries and exited "
            f"with {each['status']}. A compiling process took up to {each['compiler_mb']:.0f} MB."
        )
    for ours, script in zip(records["command"], records["vllm script"], strict=False):
        print(
            f"By a sample of {script['sample']} settings, vLLM's script would take "
            f"{script['seconds']:,.0f} s: {script['seconds'] / ours['seconds']:.1f} times as long."
        )
    for each in records["size"]:
        by_layer[f"N={each['n']} K={each['k']}"].append(each["times_us"])
    if len(by_layer) > 1:
        by_layer["All"] = [each["times_us"] for each in records["size"]]
    rows = []
    for name, sizes in by_layer.items():
        gains = [each["vllm"] / each["gemmtune"] for each in sizes]
        noise = [each["vllm"] / each["vllm again"] for each in sizes]
        figures = geometric_mean(gains), min(gains), max(gains), min(noise)
        rows.append([name, *(f"{each:.3f}x" for each in figures)])
    if rows:
        table("Speed against vLLM's pick", ["Layer", "Mean", "Worst", "Best", "Noise, worst"], rows)
    if rows := [[each["shape"], f"{each['behind']:+.1%}"] for each in records["full search"]]:
        table("Against a full search of vLLM's space", ["Shape", "Our pick takes longer by"], rows)


def measure(results: Path, model: str, up_to: int, skipped: list[str]) -> None:
    os.environ["TRITON_CACHE_DIR"] = str(results.with_name("triton_cache"))
    name, (device, *_) = find_devices("auto", None)
    add_record(results, kind="machine", description=f"{model} on {device.model}")
    calls = calls_of(model, device.gfx)
    output = tune(results, write_source(results.parent, model, calls, up_to))
    backends = open_backends(name, device, None)
    if "script" not in skipped:
        seconds = estimate_seconds(calls, up_to, partial(opened, backends))
        add_record(results, kind="vllm script", seconds=seconds, sample=SAMPLED_SETTINGS)
    time_picks(results, backends, output, calls, up_to)
    for tokens in FULLY_SEARCHED_SIZES:
        if tokens <= up_to and "full" not in skipped:
            search_in_full(results, backends, output, calls[0].with_m(tokens))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--model", choices=[*GEMMS, *EXPERTS], default=WHOLE_MODEL)
    parser.add_argument("--up-to", type=int, default=ROW_SIZES[-1])
    parser.add_argument("--skip", nargs="+", choices=["script", "full"], default=[])
    parser.add_argument("--results", type=Path)
    parser.add_argument("--print-picks", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.print_picks:
        asked = msgspec.json.decode(arguments.print_picks, type=tuple[list[Shape], list[int]])
        print(msgspec.json.encode(vllms_picks(*asked)).decode())
        return
    results = arguments.results or arguments.folder.absolute() / "results.jsonl"
    if arguments.folder:
        arguments.folder.mkdir(parents=True)  # a fresh one, so that nothing is compiled or known
        measure(results, arguments.model, arguments.up_to, arguments.skip)
    print_tables(results)


if __name__ == "__main__":
    main()
