"""`gemmtune -i untuned.csv`"""

import argparse
import shlex
import signal
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from gemmtune import __version__
from gemmtune.backends.protocol import BACKENDS
from gemmtune.cli import aiter_flags
from gemmtune.cli.advice import Traffic, describe_offers, whereabouts
from gemmtune.cli.shapes import SOURCE_HELP, add_source_options, describe_workload, read_sources
from gemmtune.cli.summary import Standing, comparison, describe
from gemmtune.cli.values import duration_s, positive_count
from gemmtune.cli.worker_options import worker_settings
from gemmtune.errors import InputError
from gemmtune.inputs.problems import MAX_LISTED
from gemmtune.inputs.workload import Workload
from gemmtune.journal.files import RunFiles
from gemmtune.journal.lock import locked
from gemmtune.journal.store import read_state
from gemmtune.outcomes import Effort
from gemmtune.outputs.beside import offers, refresh
from gemmtune.outputs.default_path import default_output
from gemmtune.outputs.export import MIN_IMPROVEMENT_PCT, Terms
from gemmtune.outputs.profile import check_profile_path, write_profile

_EPILOG = """\
other commands, each with its own --help:
  gemmtune status OUT        how far a run has come, during or after it
  gemmtune quarantine OUT    list or release the kernels that faulted
  gemmtune verify FILE       check a tuned CSV against the installed library
  gemmtune repro OUT ID      run a quarantined kernel again
  gemmtune doctor            check that this machine can tune
  gemmtune shapes SOURCE     print a model's or a log's shapes as an untuned CSV
  gemmtune export OUT        write the results for aiter, vLLM or PyTorch
  gemmtune report OUT        write the results as one HTML page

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
    add("-i", "--input", "--input_file", "--untune_file", type=Path, nargs="+", action="extend",
        metavar="IN", help=f"{SOURCE_HELP}; one or more (default: GTUNE_INPUT)")  # fmt: skip
    add("-o", "--output", "--tuned_file", "--tune_file", type=Path, metavar="OUT",
        help="the tuned CSV (default: GTUNE_TUNED, or in tuned/ and named after IN)")  # fmt: skip
    add("--mp", type=positive_count, metavar="N", help="how many GPUs (default: all visible)")
    add("--ray", nargs="?", const="auto", metavar="ADDRESS",
        help="use the GPUs of a Ray cluster (default: the running one)")  # fmt: skip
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
    add("-v", "--verbose", action="store_true", help="a line for each shape, even beside the bar")
    add("--version", action="version", version=f"gemmtune {__version__}")
    add_source_options(parser)
    aiter_flags.add_aiter_flags(parser)
    return parser


def execute(arguments: argparse.Namespace) -> int:
    for notice in aiter_flags.notices(arguments):
        print(notice, file=sys.stderr)
    sources = aiter_flags.inputs(arguments)
    output = aiter_flags.output(arguments) or (default_output(sources[0]) if sources else None)
    if arguments.run_config is not None:
        if (table := Path(arguments.run_config) if arguments.run_config else output) is None:
            raise InputError("--run_config needs a tuned CSV, after it or with -o")
        return aiter_flags.run_config(table, arguments)
    if not sources or output is None:
        raise InputError("no shapes to tune; give -i IN or --model_dir DIR, or see --help")
    workload, files = read_sources(sources, arguments), RunFiles.of(output)
    if arguments.profile_file:
        check_profile_path(arguments.profile_file, files.output)
    return _tune(workload, files, arguments)


def _tune(workload: Workload, files: RunFiles, arguments: argparse.Namespace) -> int:
    settings = replace(
        worker_settings(arguments), audit=arguments.audit, core_dumps=arguments.core_dumps
    )
    # Only now, so that help and bad input are answered at once.
    from gemmtune.cli.progress import Progress
    from gemmtune.supervisor.plan import Plan
    from gemmtune.supervisor.run import Request, run

    effort = Effort.EXHAUSTIVE if arguments.exhaustive else Effort.FULL
    plan = Plan(workload.shapes, effort, arguments.audit, arguments.budget, workload.calls)
    request = Request(plan, files.output, settings, arguments.mp, arguments.all, arguments.ray)
    with closing(Progress(arguments.verbose)) as progress:
        for remark in describe_workload(workload, None if arguments.verbose else MAX_LISTED):
            progress.notice(remark)
        ending = run(request, progress)

    if not progress.has_begun:
        print("Interrupted before tuning began.")
        return 128 + (ending.interrupt or 0)
    terms = Terms(files.output, arguments.min_improvement_pct)
    if terms.min_improvement_pct != MIN_IMPROVEMENT_PCT:
        with locked(files):
            refresh(read_state(files), terms)
    standing = Standing.of(ending.state)
    print(f"Wrote {ending.rows_written} rows to {files.output}")
    print("\n".join(describe(standing, files)))
    if arguments.compare:
        print("\n".join(["", *comparison(standing)]))
    if arguments.profile_file:
        write_profile(arguments.profile_file, ending.state)
    if ending.interrupt:
        print(f"Interrupted by {signal.Signals(ending.interrupt).name}. The same command resumes.")
        return 128 + ending.interrupt
    if standing.rows:
        print("\n".join(_advice(standing, workload, terms)))
    return 1 if standing.failures else 0


def _advice(standing: Standing, workload: Workload, terms: Terms) -> list[str]:
    found, more = offers(standing.state, terms), f"gemmtune export {shlex.quote(str(terms.output))}"
    return [
        *whereabouts(standing.rows, found, more),
        *describe_offers(found, Traffic.in_workload(workload), more),
        "",
        "An index holds for this library build only. Tune again after an upgrade.",
    ]
