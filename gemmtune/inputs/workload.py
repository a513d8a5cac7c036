"""From the user's sources, of any format, to the shapes to tune."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.gemm import Shape
from gemmtune.inputs import aiter_csv, hipblaslt_log, records, tunableop
from gemmtune.inputs.findings import Findings, LeftOut, TooManyShapesError
from gemmtune.inputs.models import reader as model
from gemmtune.inputs.options import ReadOptions
from gemmtune.inputs.text import BLOCK_BYTES, decode_lines, opened, preview, read_rest, stream_text

__all__ = ["LeftOut", "ReadOptions", "Workload", "read_workload", "workload_from_records"]

_JSON_OBJECT = re.compile(r"\s*\{")


@dataclass(frozen=True)
class Workload:
    shapes: tuple[Shape, ...]  # distinct, in the order found
    calls: Mapping[Shape, int]  # only for shapes whose source counts them
    left_out: tuple[LeftOut, ...]
    notices: tuple[str, ...]


def read_workload(sources: Sequence[Path], options: ReadOptions) -> Workload:
    """Raises one InputError for all that is wrong. The workload may have no shapes."""
    findings = Findings()
    has_model = False
    for path in sources:
        try:
            has_model |= _read_source(path, options, findings)
        except TooManyShapesError as error:
            findings.problems.add(f"{path}: {error}")
            break
        except InputError as error:
            findings.problems.add(str(error))
    return _workload(findings, options, has_model)


def workload_from_records(rows: Iterable[Mapping[str, object]], options: ReadOptions) -> Workload:
    """`rows` have aiter's columns, as from `DataFrame.to_dict("records")`."""
    findings = Findings()
    records.read(rows, options, findings)
    return _workload(findings, options, has_model=False)


def _read_source(path: Path, options: ReadOptions, findings: Findings) -> bool:
    """Tells the format from the first block, and returns whether the source is a model."""
    path = model.config_in(path)
    with opened(path) as file:
        head = file.read(BLOCK_BYTES)
        start = preview(path, head)

        def lines() -> list[str]:
            return decode_lines(path, read_rest(path, file, head))

        # TunableOp comes before the log, because its rows can end in hipBLASLt's YAML.
        if tunableop.recognises(start):
            tunableop.read(path, lines(), findings)
        elif hipblaslt_log.recognises(start):
            hipblaslt_log.read(path, stream_text(file, head), findings)
        elif _JSON_OBJECT.match(start) and not _is_json_lines(start):
            model.read(path, "\n".join(lines()), options, findings)
            return True
        elif len(head) < BLOCK_BYTES or "\0" in start or aiter_csv.recognises(start):
            aiter_csv.read(path, lines(), options, findings)
            return False
        # A server may print a great deal before its first GEMM.
        elif not hipblaslt_log.read(path, stream_text(file, head), findings):
            raise InputError(f"{path}: found no GEMM; {aiter_csv.EXPECTED}")
    if options.in_dtype or options.out_dtype:
        findings.notice(path, "records the types that ran; --indtype and --outdtype do not apply")
    return False


def _is_json_lines(start: str) -> bool:
    return "}\n{" in start


def _workload(findings: Findings, options: ReadOptions, has_model: bool) -> Workload:
    findings.problems.raise_if_any()
    notices = list(findings.notices)
    if not has_model and (options.tp > 1 or options.token_counts):
        notices.append("--tp, --m, --nsets and --batch_size apply to models, and no source is one")
    shapes: list[Shape] = []
    calls: dict[Shape, int] = {}
    left_out = []
    for number, finding in enumerate(findings.found):
        count = findings.calls.get(number)
        if isinstance(finding, LeftOut):
            left_out.append(replace(finding, calls=count))
            continue
        shapes.append(finding)
        if options.all_bias:
            shapes.append(replace(finding, bias=not finding.bias))
        if count is not None:
            calls[finding] = count
    return Workload(tuple(dict.fromkeys(shapes)), calls, tuple(left_out), tuple(notices))
