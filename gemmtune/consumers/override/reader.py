"""Reads hipBLASLt's override file, whoever wrote it. Each entry has a header line before it."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from gemmtune.consumers.listing import (
    ListedRow,
    Listing,
    Reader,
    joined_into_ranges,
    kernel_named,
    shape_or_reason,
)
from gemmtune.gemm import DType, Scale
from gemmtune.inputs.logs.log_line import parse_command
from gemmtune.journal.state import State
from gemmtune.text.cells import parse_cell, parse_integer
from gemmtune.text.errors import InputErrors, quoted

VERSION_PREFIX = "Git Version: "

_HEADER = re.compile(
    r"^\W*(?:\[\d+\]:)?\W*transA\b.*\bsolution_index\b", re.MULTILINE | re.IGNORECASE
)
_DELIMITER = re.compile(r"[,;\t]")
_ONE_WORD = re.compile(r"-?[0-9][0-9.e+-]*|\w+", re.ASCII)
_KEY = ("transa", "transb", "batch_count", "m", "n", "k", "a_type", "b_type", "c_type")
# The library ignores these, but they say what the entry was made for.
_DETAILS = ("lda", "ldb", "ldc", "ldd", "d_type", "compute_type", "beta", "activation_type")
_STRIDES = ("stride_a", "stride_b", "stride_c", "stride_d")
_OCP_TYPES = {each.bench_name: each.value for each in (DType.FP8, DType.BF8)}  # on any GPU, here


def _recognises(start: str) -> bool:
    return start.lstrip().startswith(VERSION_PREFIX.strip()) or bool(_HEADER.search(start))


def _read(path: Path, lines: Iterable[str], scale: Scale) -> Listing:
    """Lists the file's entries. Its key has no scales, so fp8 is taken to have `scale`."""
    revision, entries, errors, names = None, [], InputErrors(), list[str]()
    for line, text in enumerate(lines, 1):
        cells = [cell.strip(' "') for cell in _DELIMITER.split(text)]
        if not any(cells) or cells[0].startswith("#"):
            continue
        if cells[0].startswith(VERSION_PREFIX.strip()):
            if revision is None:
                revision = cells[0].partition(":")[2].strip()
        elif _HEADER.match(text):
            names = [name.rpartition(":")[2].lower() for name in cells]
        else:
            try:
                entries.append(_entry(line, names, cells, scale))
            except ValueError as error:
                errors.add_at(path, line, f"{quoted(text)}: {error}")
    errors.raise_if_any()
    return Listing(joined_into_ranges(entries), why_ignored=partial(_why_ignored, revision))


def _why_ignored(revision: str | None, state: State) -> str | None:
    if state.identity is None or revision is None:
        return None
    installed = state.identity.library_version.partition("-")[2]
    if revision == installed:
        return None
    return f'it is for revision {quoted(revision)}, and this library is "{installed}"'


def _entry(line: int, names: list[str], cells: list[str], scale: Scale) -> ListedRow:
    if len(cells) != len(names):
        raise ValueError(f"it has {len(cells)} cells, and the header above it {len(names)}")
    values = dict(zip(names, cells, strict=True))
    values.setdefault("d_type", values.get("c_type", ""))
    if missing := [name for name in _KEY if not values.get(name)]:
        raise ValueError(f"it has no {' or '.join(missing)}")
    for name in (*_KEY, *_DETAILS, *_STRIDES):
        if not _ONE_WORD.fullmatch(values.get(name, "0")):
            raise ValueError(f"{name} is {quoted(values[name])}; expected one word or number")
    flags = [
        f" --{name} {values[name]}" for name in (*_KEY, *_DETAILS, *_STRIDES) if name in values
    ]
    if values.get("bias_vector") == "1":
        flags.append(f" --bias_vector --bias_type {values.get('bias_type', values['d_type'])}")
    call = parse_command("".join(flags)).call
    a, b, out = (_OCP_TYPES.get(name, name) for name in (call.a_type, call.b_type, call.out_type))
    scale = scale if a.startswith("float8") else Scale.NONE
    shape, why = shape_or_reason(replace(call, a_type=a, b_type=b, out_type=out, scale=scale))
    index = parse_cell("solution_index", values["solution_index"], parse_integer)
    return ListedRow(
        line=line,
        shape=shape,
        why_no_shape=why,
        libtype="hipblaslt",
        index=index,
        kernel=kernel_named(values.get("kernel_name", "")),
        gfx=values.get("gcnarchname", "").partition(":")[0],
        cu_num=values["cus"] if values.get("cus", "").isdecimal() else "",
        asks_for_default=index < 0,
    )


READER = Reader(_recognises, _read, is_streamed=True)
