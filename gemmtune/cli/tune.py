"""`gemmtune -i untuned.csv`"""

import argparse
import shlex
import signal
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from gemmtune import __version__
from gemmtune.cli import aiter_flags, overview
from gemmtune.cli.options import add_gpu_count, add_worker_options, duration_s, worker_settings
from gemmtune.cli.shapes import SOURCE_HELP, add_source_options, add_up_to, read_sources
from gemmtune.errors import InputError
from gemmtune.exports.folder import plan_exports
from gemmtune.formats.aiter.package import is_timing_wanted
from gemmtune.formats.aiter.profile import check_profile_path, write_profile
from gemmtune.formats.export import ExportOptions, identity_of
from gemmtune.formats.models.aiter_lists import write_aiter_lists
from gemmtune.formats.text.errors import MAX_LISTED
from gemmtune.formats.workload import SourceContents, Workload
from gemmtune.journal.files import RunFiles, default_output
from gemmtune.journal.records import Effort
from gemmtune.report.export_advice import Traffic, describe_exports, describe_other_shapes
from gemmtune.report.summary import RunStatus, comparison, describe


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gemmtune",
        usage=overview.USAGE,
        description=overview.DESCRIPTION,
        epilog=overview.EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-i", "--input", "--input_file", "--untune_file", type=Path, nargs="+", action="extend",
        metavar="IN", help=f"{SOURCE_HELP}; one or more (default: GTUNE_INPUT)")  # fmt: skip
    add("-o", "--output", "--tuned_file", "--tune_file", type=Path, metavar="OUT",
        help="the tuned CSV (default: GTUNE_TUNED, or in tuned/ and named after IN)")  # fmt: skip
    add_gpu_count(parser)
    add("--ray", nargs="?", const="auto", metavar="ADDRESS",
        help="use the GPUs of a Ray cluster (default: the running one)")  # fmt: skip
    add_worker_options(parser)
    add_up_to(parser, "cover every token count from 1 to M, or with 0 none (default: 16384 for a "
              "model, and else those that aiter pads to the rows)")  # fmt: skip
    add("--retune", action="store_true", help="tune again what OUT already has")
    add("--exhaustive", action="store_true", help="run every solution at every shape")
    add("--budget", type=duration_s, metavar="TIME",
        help="like 90s, 10m or 2h: quick rows first, then improve them until then")  # fmt: skip
    add("--no-audit", dest="audit", action="store_false", help="skip the safety audit of winners")
    add("--all", action="store_true", help="also tune shapes that have someone else's row in OUT")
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
    contents, files = read_sources(sources, arguments), RunFiles.of(output)
    if arguments.profile_file:
        check_profile_path(arguments.profile_file, files.output)
    return _tune(contents, files, arguments)


def _tune(contents: SourceContents, files: RunFiles, arguments: argparse.Namespace) -> int:
    settings = replace(worker_settings(arguments), core_dumps=arguments.core_dumps)
    # Only now, so that help and bad input are answered at once.
    from gemmtune.report.progress import Progress
    from gemmtune.supervisor.plan_on_gpu import plan_on_gpu
    from gemmtune.supervisor.run import Request, run
    from gemmtune.supervisor.scheduling.plan import Plan

    workload, max_listed = contents.workload(gfx=None), None if arguments.verbose else MAX_LISTED
    effort = Effort.EXHAUSTIVE if arguments.exhaustive else Effort.FULL
    plan = Plan(
        workload.shapes,
        effort,
        arguments.audit,
        arguments.budget,
        workload.calls,
        is_timing_wanted(),
        up_to=arguments.up_to,
        models=workload.models,
        retunes=arguments.retune,
    )
    options = ExportOptions(files.output, arguments.min_improvement_pct)
    request = Request(plan, options, settings, arguments.mp, arguments.all, arguments.ray)
    request = replace(request, plan_on_gpu=plan_on_gpu(contents, max_listed))
    with closing(Progress(arguments.verbose)) as progress:
        for remark in contents.remarks_on_any_gpu(max_listed):
            progress.notice(remark)
        ending = run(request, progress)

    if not progress.has_begun:
        print("Interrupted before tuning began.")
        return 128 + (ending.interrupt or 0)
    status = RunStatus.of(ending.state)
    print(f"Wrote {ending.rows_written} rows to {files.output}")
    print("\n".join(describe(status, files)))
    if arguments.compare:
        print("\n".join(["", *comparison(status)]))
    if arguments.profile_file:
        write_profile(arguments.profile_file, ending.state)
    if ending.interrupt:
        print(f"Interrupted by {signal.Signals(ending.interrupt).name}. The same command resumes.")
        return 128 + ending.interrupt
    gfx = identity_of(status.state, only_hipblaslt=False).gfx
    if status.rows:
        print("\n".join(_advice(status, contents.workload(gfx), options)))
    if commands := write_aiter_lists(contents.aiter_lists(gfx), files.aiter_lists):
        print("\n".join(["", *commands]))
    return 1 if status.failures else 0


def _advice(status: RunStatus, workload: Workload, options: ExportOptions) -> list[str]:
    found, more = (
        plan_exports(status.state, options),
        f"gemmtune export {shlex.quote(str(options.output))}",
    )
    return [
        *describe_other_shapes(status.rows, found, more),
        *describe_exports(found, Traffic.in_workload(workload), more),
        "",
        "An index holds for this library build only. Tune again after an upgrade.",
    ]
