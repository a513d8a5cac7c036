"""The command line, and its translation into the variables that runtime/settings.h reads."""

import argparse
import ctypes
from pathlib import Path

from .packages import SUITES
from .tables import GENERATED_ARCHS

FAULT_KINDS = {
    "abort": "ROCr's memory-fault line, then SIGABRT",
    "flaky": "the same, on a seeded share of launches",
    "sticky": "no line and no death; every later call returns hipErrorIllegalAddress",
    "hang": "the synchronisation never returns",
    "linger": "the memory-fault line, then a hang",
    "reset": "every process that has initialised the runtime aborts with `GPU Hang`",
    "segv": "SIGSEGV inside the launch call",
    "exit": "exit(1) inside the launch call",
    "nan": "some elements are NaN",
    "wrong": "finite, plausible and wrong numbers",
    "partial": "one element is left unwritten",
    "dirty": "wrong if the workspace does not start with zeros (split-K kernels only)",
    "odd": "wrong if the library's n is odd and greater than 1",
    "overwrite": "the right result, and a few bytes written past the end of D",
    "overread": "reads 1 KiB past the end of B",
    "underread": "reads 1 KiB before the start of A",
    "overread-bias": "reads 1 KiB past the end of the bias",
    "overread-workspace": "writes just past the workspace that it needs (split-K kernels only)",
    "wrap4g": "a memory fault if A, B or D lies across a 4 GiB line, or starts just above one",
    "poison": "the right result, but other kernels in the process are wrong from then on",
}
BAD_GPU_MODES = ("abort", "ecc", "wrong")
DEFAULT_CUS = {"gfx1201": 32, "gfx1100": 48, "gfx90a": 104, "gfx942": 304, "gfx950": 256}
MODELS = {("gfx942", 80): "MI308X", ("gfx942", 304): "MI300X", ("gfx950", 256): "MI355X"}
GRAPH_LAUNCH_US = 11
MAX_GPUS = 64
REG_EXTENDED, REGEX_BYTES = 1, 64


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m tests.standin",
        usage="%(prog)s [options] -- COMMAND...",
        description="Run COMMAND with the real libhipblaslt over a stand-in HIP runtime.",
        epilog="fault kinds:\n" + "\n".join(f"  {k:18} {v}" for k, v in FAULT_KINDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--suite", choices=SUITES, default="sid", help="whose build of the library to run")
    add(
        "--arch",
        default="gfx1201",
        help="default: gfx1201. The tables of gfx942 and gfx950 are made on first use",
    )
    add(
        "--tables",
        type=Path,
        metavar="PATH",
        help="other solution tables: a folder, or a tar archive with a folder for each ROCm release",
    )
    add("--gpus", type=count, default=1, metavar="N")
    add(
        "--cus",
        type=count,
        metavar="N",
        help="compute units of a card (default: by architecture). On gfx942, 80 is MI308X and "
        "304, the default, MI300X",
    )
    add(
        "--partitions",
        type=int,
        choices=(1, 2, 4, 8),
        default=1,
        help="as in CPX mode, each run of so many GPUs is one card and shares its compute units",
    )
    add("--memory-mib", type=count, default=16384, metavar="N", help="memory of each GPU")
    add("--seed", type=count, default=0, metavar="N")
    add(
        "--fault",
        type=fault,
        action="append",
        default=[],
        metavar="KIND=REGEX",
        help="put a fault on kernels whose name contains this POSIX extended regular expression",
    )
    add("--flaky-share", type=float, default=0.05, metavar="P", help="flaky faults per launch")
    add("--flaky-gpu", type=count, metavar="G", help="the GPU with five in six flaky faults")
    add(
        "--bad-gpu",
        type=bad_gpu,
        action="append",
        default=[],
        metavar="G[:MODE[:AFTER]]",
        help=f"every launch on GPU G after the first AFTER fails: {', '.join(BAD_GPU_MODES)}",
    )
    add("--reset-after", type=count, default=0, metavar="N", help="reset once, at N launches")
    add("--no-graphs", action="store_true", help="refuse stream capture")
    add("--no-vmm", action="store_true", help="refuse virtual memory management")
    add(
        "--graph-launch-us",
        type=count,
        metavar="N",
        help=f"model time that a graph launch adds (default: {GRAPH_LAUNCH_US} on gfx942 and "
        "gfx950, else 0)",
    )
    add(
        "--cold-launch-us",
        type=count,
        default=0,
        metavar="N",
        help="model time that a kernel's first launch in a process adds (default: 0)",
    )
    add("--slow-odd", type=regex, metavar="REGEX", help="these kernels take 5 x as long at odd n")
    add(
        "--launch-wall-scale",
        type=float,
        default=0,
        metavar="F",
        help="real time a launch takes, as a multiple of its model time",
    )
    add("--launch-wall-us", type=count, default=0, metavar="N", help="real time a launch takes")
    add("--state", type=Path, metavar="DIR", help="for events.jsonl (default: a fresh folder)")
    add("--trace", action="store_true", help="also log each distinct launch")
    add("command", nargs="+", metavar="COMMAND")
    options = parser.parse_args(arguments)
    if options.cus is None:
        options.cus = DEFAULT_CUS.get(options.arch, 64)
    if options.graph_launch_us is None:
        options.graph_launch_us = GRAPH_LAUNCH_US if options.arch in GENERATED_ARCHS else 0

    if options.gpus > MAX_GPUS:
        parser.error(f"--gpus is at most {MAX_GPUS}")
    if options.cus == 0:
        parser.error("--cus is at least 1")
    if options.gpus % options.partitions or options.cus % options.partitions:
        parser.error("--gpus and --cus are multiples of --partitions")
    if not 0 <= options.flaky_share <= 1:
        parser.error("--flaky-share lies between 0 and 1")
    if not 0 <= options.launch_wall_scale < float("inf"):
        parser.error("--launch-wall-scale is a finite number, at least 0")
    for gpu in (options.flaky_gpu, *(gpu for gpu, _, _ in options.bad_gpu)):
        if gpu is not None and gpu >= options.gpus:
            parser.error(f"there is no GPU {gpu} with --gpus {options.gpus}")
    return options


def variables(options: argparse.Namespace, state_dir: Path) -> dict[str, str]:
    values = {
        "ARCH": options.arch,
        "GPUS": options.gpus,
        "MODEL": MODELS.get((options.arch, options.cus), options.arch),
        "PARTITIONS": options.partitions,
        "CUS": options.cus // options.partitions,
        "MEMORY_MIB": options.memory_mib,
        "SEED": options.seed,
        "FLAKY_SHARE": options.flaky_share,
        "FLAKY_GPU": -1 if options.flaky_gpu is None else options.flaky_gpu,
        "RESET_AFTER": options.reset_after,
        "GRAPHS": int(not options.no_graphs),
        "GRAPH_LAUNCH_US": options.graph_launch_us,
        "COLD_LAUNCH_US": options.cold_launch_us,
        "LAUNCH_WALL_US": options.launch_wall_us,
        "LAUNCH_WALL_SCALE": options.launch_wall_scale,
        "VMM": int(not options.no_vmm),
        "SLOW_ODD": options.slow_odd or "",
        "STATE": state_dir,
        "TRACE": int(options.trace),
    }
    values |= {f"FAULT_{index}": text for index, text in enumerate(options.fault)}
    values |= {f"BAD_GPU_{gpu}": f"{mode} {after}" for gpu, mode, after in options.bad_gpu}
    return {f"STANDIN_{name}": str(value) for name, value in values.items()}


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def fault(text: str) -> str:
    kind, _, pattern = text.partition("=")
    if kind not in FAULT_KINDS or not pattern:
        raise argparse.ArgumentTypeError(f"expected KIND=REGEX, with one of {list(FAULT_KINDS)}")
    regex(pattern)
    return text


def regex(pattern: str) -> str:
    # Left to the runtime, a bad pattern would abort a worker and look like a GPU fault.
    compiled = ctypes.create_string_buffer(REGEX_BYTES)
    if ctypes.CDLL(None).regcomp(compiled, pattern.encode(), REG_EXTENDED) != 0:
        raise argparse.ArgumentTypeError(f"{pattern!r} is not a POSIX extended regular expression")
    return pattern


def bad_gpu(text: str) -> tuple[int, str, int]:
    gpu, _, rest = text.partition(":")
    mode, _, after = rest.partition(":")
    if mode and mode not in BAD_GPU_MODES:
        raise argparse.ArgumentTypeError(f"MODE is one of {', '.join(BAD_GPU_MODES)}")
    return count(gpu), mode or "abort", count(after or "0")
