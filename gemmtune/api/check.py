"""`gemmtune.check` does from Python what the command does, and returns a DataFrame."""

import shlex
from collections.abc import Sequence
from copy import copy
from functools import partial
from pathlib import Path

import pandas

from gemmtune.api.arguments import (
    AnyPath,
    Backend,
    Count,
    CountOrCounts,
    CountOrTp,
    Counts,
    ModelServer,
    ScaleName,
    Seconds,
    Sources,
    Text,
    TokenBound,
    TypeName,
    worker_settings,
)
from gemmtune.api.checking import checked
from gemmtune.api.remarks import warn
from gemmtune.api.sources import paths_of, read_options, read_sources
from gemmtune.detached_run import run_detached
from gemmtune.gemm import Scale
from gemmtune.inputs.read_options import ReadOptions, uses_aiter
from gemmtune.ipc.messages import Settings
from gemmtune.machine.vllm_package import why_triton_cannot_run
from gemmtune.supervisor.listener import Listener
from gemmtune.verification.defaults import check_defaults
from gemmtune.verification.defaults_report import as_json, as_text, exit_status
from gemmtune.verification.progress import Notices
from gemmtune.verification.tables import findings_table


@checked
def check(
    shapes: Sources,
    *,
    up_to: TokenBound | None = None,
    backend: Backend = "auto",
    gpus: Count | None = None,
    library: AnyPath | None = None,
    timeout_s: Seconds | None = None,
    scale: ScaleName = "tensor",
    indtype: TypeName | None = None,
    outdtype: TypeName | None = None,
    all_bias: bool = False,
    tp: CountOrCounts = 1,
    m: Counts | None = None,
    gpu: Text | None = None,
    train: bool = False,
    server: ModelServer = "vllm",
    aiter: bool | None = None,
    ep: CountOrTp = 1,
    progress: bool = True,
) -> pandas.DataFrame:
    """Checks the library's default kernels, tunes nothing, and returns a row for each finding.

    `shapes` is anything that `tune` takes. The table is empty if all is well. `attrs["passed"]`
    says whether the command would exit with 0, and if not, its text comes as a warning.
    `attrs["summary"]` has what `gemmtune check --json` prints.
    """
    settings = worker_settings(backend, library, timeout_s)
    options = read_options(
        scale=scale,
        indtype=indtype,
        outdtype=outdtype,
        all_bias=all_bias,
        tp=tp,
        m=m,
        gpu=gpu,
        train=train,
        server=server,
        aiter=aiter,
        ep=ep,
    )
    contents = read_sources(shapes, options.with_triton(why_triton_cannot_run(settings.library)))
    warn(contents.remarks_on_any_gpu())
    read = partial(copy, contents)  # a lambda could not be sent to the run's process
    work = partial(check_defaults, read, up_to, settings, gpus)
    report = run_detached(work, Notices() if progress else Listener(), "there is no verdict")
    remedy = None
    if report.unsafe and (paths := paths_of(shapes)):
        remedy = _tuning_command(paths, options, up_to, settings, gpus)
    has_passed = exit_status(report) == 0
    if not has_passed:
        warn(list(as_text(report, remedy)))
    table = findings_table(report)
    table.attrs.update(passed=has_passed, summary=as_json(report, remedy))
    return table


def _tuning_command(
    paths: Sequence[Path],
    options: ReadOptions,
    up_to: int | None,
    settings: Settings,
    gpus: int | None,
) -> str:
    """Returns the command that replaces the unsafe defaults. It has all of `check`'s options."""
    values = {
        "--up-to": up_to,
        "--backend": None if settings.backend == "auto" else settings.backend,
        "--mp": gpus,
        "--library": settings.library,
        "--timeout": settings.timeout_s,
        "--scale": None if options.scale is Scale.TENSOR else options.scale.value,
        "--indtype": options.in_dtype.value if options.in_dtype else None,
        "--outdtype": options.out_dtype.value if options.out_dtype else None,
        "--tp": None if options.tp_sizes == (1,) else _joined(options.tp_sizes),
        "--m": _joined(options.token_counts) if options.token_counts else None,
        "--gpu": options.gpu,
        "--for": None if options.server == "vllm" else options.server,
        "--ep": None if options.ep == 1 else options.ep,
    }
    words = ["gemmtune", "-i", *map(str, paths)]
    for flag, value in values.items():
        if value is not None:
            words += [flag, str(value)]
    if options.all_bias:
        words.append("--all_bias")
    if options.train:
        words.append("--train")
    if options.uses_aiter != uses_aiter(options.server, stated=None):
        words.append("--aiter" if options.uses_aiter else "--no-aiter")
    return shlex.join(words)


def _joined(counts: Sequence[int]) -> str:
    return ",".join(map(str, counts))
