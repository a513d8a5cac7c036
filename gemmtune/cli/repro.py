"""`gemmtune repro OUT ID`"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gemmtune.cli.options import add_worker_options, worker_settings
from gemmtune.cli.quarantine import quarantine_by_build, whole_id
from gemmtune.doctor.reproduction import reproduce
from gemmtune.fault_address import explain
from gemmtune.gemm import Identity, LaunchSetup, Placement
from gemmtune.inputs.logs.bench_command import bench_command
from gemmtune.ipc.messages import Death
from gemmtune.journal.files import RunFiles
from gemmtune.journal.records import Cause, Quarantined
from gemmtune.journal.store import read_state
from gemmtune.report.shareable import anonymous, versions
from gemmtune.report.unsafe import where_default

_SPECIAL_PLACEMENTS = {
    Placement.PAGE_END: "each operand ended at an unmapped page",
    Placement.PAGE_START: "each operand started right after an unmapped page",
    Placement.ACROSS_LINE: "each operand lay across a multiple of 4 GiB",
    Placement.ABOVE_LINE: "each operand started at a multiple of 4 GiB",
}


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gemmtune repro",
        description="Run a quarantined solution again in a child process, and print a bug report.",
    )
    add = parser.add_argument
    add("output", type=Path, nargs="?", metavar="OUT",
        help="the run's tuned CSV (default: what this machine remembers)")  # fmt: skip
    add("id", metavar="ID", help="as listed by `gemmtune quarantine`, or the start of that")
    add("--force", action="store_true", help="run even a kernel that took the machine down")
    add_worker_options(parser)
    return parser


def execute(arguments: argparse.Namespace) -> int:
    settings = worker_settings(arguments)
    files = RunFiles.of(arguments.output) if arguments.output else None
    by_build = quarantine_by_build(files)
    wanted = whole_id(arguments.id, (each for ids in by_build.values() for each in ids), files)
    holders = [each for each in by_build.items() if wanted in each[1]]
    # One kernel can have faulted in several builds. The latest is most likely the installed one.
    identity, entries = max(holders, key=lambda holder: holder[1][wanted].time)
    entry = entries[wanted]
    is_run = arguments.force or entry.cause is not Cause.MACHINE_DOWN
    rerun = reproduce(entry, identity, entries.values(), settings) if is_run else None
    as_default = where_default(read_state(files), entry.solution.kernel) if files else []
    print("\n".join(_report(entry, identity, as_default, is_run, rerun)))
    return 0


def _report(
    entry: Quarantined, identity: Identity, as_default: list[str], is_run: bool, rerun: Death | None
) -> Iterator[str]:
    shape = replace(entry.shape, m=entry.setup.m) if entry.setup else entry.shape
    solution, device = entry.solution, entry.device
    yield f"# {identity.backend} solution {solution.index} on {device.gfx}: {entry.cause}\n"
    yield f"- Library: {identity.backend} {identity.library_version}"
    yield f"- Build fingerprint: {identity.library_fingerprint}"
    yield f"- GPU: {device.model}, {device.gfx}, {device.cu_num} CUs"
    yield "- Versions: " + ", ".join(f"{name} {number}" for name, number in versions().items())
    yield f"- GEMM: {shape} (out[M,N] = activations[M,K] x weights[N,K]^T; A is the weights)"
    yield f"- Kernel: `{solution.kernel}`"
    yield f"- Solution: `{solution.name}`"
    if as_default:
        more = f", and {len(as_default) - 3} more" * (len(as_default) > 3)
        yield f"- **The library picks this kernel by default** at {'; '.join(as_default[:3])}{more}"
    special = entry.setup and _SPECIAL_PLACEMENTS.get(entry.setup.placement)
    yield f"- Placement: {special or 'ordinary allocations'}"
    yield f"\n## First seen, {entry.time}\n"
    yield from _evidence(entry.message or str(entry.cause), entry.signal, entry.setup)
    yield "\n## Run again, alone in a fresh process\n"
    if not is_run:
        yield "Not run, since it took the machine down. `--force` runs it."
    elif rerun and (rerun.cause is not Cause.WRONG or entry.cause is Cause.WRONG):
        yield f"Reproduced: {rerun.cause}.\n"
        yield from _evidence(rerun.message, rerun.signal, rerun.setup)
    else:
        flaw = f" Its output was wrong: {rerun.message}." if rerun else ""
        yield f"It did not fault this time, so the fault is intermittent.{flaw}"
    if identity.backend == "hipblaslt":
        yield "\n## The same launch in hipblaslt-bench\n"
        yield f"```\n{bench_command(shape, int(solution.index))}\n```"
        if special:
            yield "\nhipblaslt-bench places its operands otherwise, which can hide this fault."


def _evidence(message: str, signal: str | None, setup: LaunchSetup | None) -> Iterator[str]:
    yield f"```\n{anonymous(message)}\n```"
    if signal:
        yield f"- The process ended with {signal}."
    if explanation := explain(message, setup):
        yield f"- {explanation[0].upper()}{explanation[1:]}."
    for buffer in setup.buffers if setup else ():
        yield f"- {buffer.name}: {buffer.size_bytes} bytes at {buffer.address:#x}"
