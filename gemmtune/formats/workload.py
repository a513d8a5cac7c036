"""From the user's sources, of any format, to the shapes to tune."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.formats.aiter import dataframe, shape_list
from gemmtune.formats.hipblaslt import log as hipblaslt_log
from gemmtune.formats.models import reader as model
from gemmtune.formats.read_options import ReadOptions
from gemmtune.formats.shape_collector import LeftOut, ShapeCollector, TooManyShapesError
from gemmtune.formats.text.decoding import (
    BLOCK_BYTES,
    decode_lines,
    opened,
    preview,
    read_rest,
    stream_text,
)
from gemmtune.formats.text.errors import MAX_LISTED
from gemmtune.formats.tunableop import reader as tunableop
from gemmtune.gemm import Shape

_JSON_OBJECT = re.compile(r"\s*\{")


@dataclass(frozen=True)
class Workload:
    shapes: tuple[Shape, ...]  # distinct, in the order found
    calls: Mapping[Shape, int]  # only for shapes whose source counts them
    left_out: tuple[LeftOut, ...]
    notices: tuple[str, ...]


def read_workload(sources: Sequence[Path], options: ReadOptions) -> Workload:
    """Raises one InputError for all that is wrong. The workload may have no shapes."""
    collector = ShapeCollector()
    has_model = False
    for path in sources:
        try:
            has_model |= _read_source(path, options, collector)
        except TooManyShapesError as error:
            collector.errors.add(f"{path}: {error}")
            break
        except InputError as error:
            collector.errors.add(str(error))
    return _workload(collector, options, has_model)


def workload_from_records(rows: Iterable[Mapping[str, object]], options: ReadOptions) -> Workload:
    """`rows` have aiter's columns, as from `DataFrame.to_dict("records")`."""
    collector = ShapeCollector()
    dataframe.read(rows, options, collector)
    return _workload(collector, options, has_model=False)


def _read_source(path: Path, options: ReadOptions, collector: ShapeCollector) -> bool:
    """Tells the format from the first block, and returns whether the source is a model."""
    path = model.config_in(path)
    with opened(path) as file:
        head = file.read(BLOCK_BYTES)
        start = preview(path, head)

        def lines() -> list[str]:
            return decode_lines(path, read_rest(path, file, head))

        # TunableOp comes before the log, because its rows can end in hipBLASLt's YAML.
        if tunableop.recognises(start):
            tunableop.read(path, lines(), collector)
        elif hipblaslt_log.recognises(start):
            hipblaslt_log.read(path, stream_text(file, head), collector)
        elif _JSON_OBJECT.match(start) and not _is_json_lines(start):
            model.read(path, "\n".join(lines()), options, collector)
            return True
        elif len(head) < BLOCK_BYTES or "\0" in start or shape_list.recognises(start):
            shape_list.read(path, lines(), options, collector)
            return False
        # A server may print a great deal before its first GEMM.
        elif not hipblaslt_log.read(path, stream_text(file, head), collector):
            raise InputError(f"{path}: found no GEMM; {shape_list.EXPECTED}")
    if options.in_dtype or options.out_dtype:
        collector.notice(path, "records the types that ran; --indtype and --outdtype do not apply")
    return False


def _is_json_lines(start: str) -> bool:
    return "}\n{" in start


def _workload(collector: ShapeCollector, options: ReadOptions, has_model: bool) -> Workload:
    collector.errors.raise_if_any()
    notices = list(collector.notices)
    if not has_model and (options.tp > 1 or options.token_counts):
        notices.append("--tp, --m, --nsets and --batch_size apply to models, and no source is one")
    shapes: list[Shape] = []
    calls: dict[Shape, int] = {}
    left_out = []
    for number, item in enumerate(collector.found):
        count = collector.calls.get(number)
        if isinstance(item, LeftOut):
            left_out.append(replace(item, calls=count))
            continue
        shapes.append(item)
        if options.all_bias:
            shapes.append(replace(item, bias=not item.bias))
        if count is not None:
            calls[item] = count
    return Workload(tuple(dict.fromkeys(shapes)), calls, tuple(left_out), tuple(notices))


def describe_workload(workload: Workload, limit: int | None = MAX_LISTED) -> list[str]:
    """The notices, then up to `limit` things left out, the most called first."""
    lines = [f"Note: {notice}" for notice in workload.notices]
    left_out = sorted(workload.left_out, key=lambda item: -(item.calls or 0))
    if left_out:
        lines += [f"Left out ({len(left_out)}):", *(f"  {item}" for item in left_out[:limit])]
    if limit is not None and len(left_out) > limit:
        lines.append(f"  ... and {len(left_out) - limit} more")
    return lines
