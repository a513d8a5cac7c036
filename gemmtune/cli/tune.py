"""`gemmtune -i untuned.csv`"""

import argparse
import shlex
import signal
from contextlib import closing
from pathlib import Path

from gemmtune import __version__
from gemmtune.backends.protocol import BACKENDS
from gemmtune.cli.advice import Traffic, describe_offers
from gemmtune.cli.progress import Progress
from gemmtune.cli.shapes import SOURCE_HELP, add_source_options, describe_workload, read_sources
from gemmtune.cli.summary import Standing, aiter_advice, describe
from gemmtune.cli.values import duration_s, positive_count
from gemmtune.errors import InputError
from gemmtune.journal.files import RunFiles
from gemmtune.outcomes import Effort
from gemmtune.outputs.beside import offers
from gemmtune.supervisor.plan import Plan
from gemmtune.supervisor.run import Request, run
from gemmtune.worker.messages import Settings

_EPILOG = """\
other commands:
  gemmtune status OUT        how far a run has come, during or after it
  gemmtune quarantine OUT    list or release the kernels that faulted

exit status: 0 all done; 1 some shape has no row; 2 bad usage, bad input or no
usable device; 128+signal when interrupted. The same command resumes a run."""


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gemmtune",
        description="Find the fastest safe GEMM solution for each shape, whatever crashes.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-i", "--input", type=Path, nargs="+", action="extend", required=True, metavar="IN",
        help=f"{SOURCE_HELP}; one or more")  # fmt: skip
    add("-o", "--output", type=Path, metavar="OUT",
        help="the tuned CSV (default: in tuned/, named after the first input)")  # fmt: skip
    add("--mp", type=positive_count, metavar="N", help="how many GPUs (default: all visible)")
    add("--backend", choices=("auto", *BACKENDS), default="auto",
        help="default: the GPU's library, or the CPU where there is no GPU")  # fmt: skip
    add("--library", type=Path, metavar="PATH",
        help="tune this libhipblaslt.so instead of torch's or the system's")  # fmt: skip
    add("--exhaustive", action="store_true", help="run every solution at every shape")
    add("--budget", type=duration_s, metavar="TIME",
        help="like 90s, 10m or 2h: cover every shape quickly, then improve until then")  # fmt: skip
    add("--no-audit", dest="audit", action="store_false", help="skip the safety audit of winners")
    add("--all", action="store_true", help="also tune shapes that have someone else's row in OUT")
    add("--timeout", type=duration_s, metavar="SECONDS",
        help="the deadline of a launch (default: 10 s, and more for large shapes)")  # fmt: skip
    add("--core-dumps", action="store_true", help="let a faulting worker leave its dumps")
    add("--version", action="version", version=f"gemmtune {__version__}")
    add_source_options(parser)
    return parser


def execute(arguments: argparse.Namespace) -> int:
    workload = read_sources(arguments.input, arguments)
    library = arguments.library
    if library and not library.is_file():
        raise InputError(f"--library {library}: no such file")
    settings = Settings(
        arguments.backend,
        library and library.absolute(),
        arguments.timeout,
        arguments.audit,
        arguments.core_dumps,
    )
    files = RunFiles.of(arguments.output or default_output(arguments.input[0]))
    effort = Effort.EXHAUSTIVE if arguments.exhaustive else Effort.FULL
    plan = Plan(workload.shapes, effort, arguments.audit, arguments.budget, workload.calls)
    with closing(Progress()) as progress:
        for remark in describe_workload(workload):
            progress.notice(remark)
        ending = run(Request(plan, files.output, settings, arguments.mp, arguments.all), progress)

    if not progress.has_begun:
        print("Interrupted before tuning began.")
        return 128 + (ending.interrupt or 0)
    standing = Standing.of(ending.state)
    print(f"Wrote {ending.rows_written} rows to {files.output}")
    print("\n".join(describe(standing, files)))
    if ending.interrupt:
        print(f"Interrupted by {signal.Signals(ending.interrupt).name}. The same command resumes.")
        return 128 + ending.interrupt
    if ending.rows_written:
        print("\n" + "\n".join(aiter_advice(standing, files)))
    more = f"gemmtune export {shlex.quote(str(files.output))}"
    exports = describe_offers(offers(ending.state, files.output), Traffic.of(ending.state), more)
    print("\n".join(exports))
    return 1 if standing.failures else 0


def default_output(first_input: Path) -> Path:
    stem = first_input.stem
    name = stem.replace("untuned", "tuned") if "untuned" in stem else f"{stem}_tuned"
    return Path("tuned") / f"{name}.csv"
