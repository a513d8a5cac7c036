"""Reads the GEMMs that hipBLASLt and aiter name in a server's output, or in pasted commands."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.inputs.lists.shape_list import EXPECTED
from gemmtune.inputs.logs import hipblaslt_log, lookup_log
from gemmtune.inputs.read_options import ReadOptions
from gemmtune.inputs.shape_collector import ShapeCollector
from gemmtune.plural import counted
from gemmtune.text.text_file import TextFile

MAX_CHARACTERS_BEFORE_A_CALL = 2**30

_MAX_COMMAND_CHARACTERS = 4096
# With ROCBLAS_LAYER=2 and 4.
_ROCBLAS_CALL = re.compile(r"""rocblas(?:-bench[ \t]+[-\\]|_function["']?:)""")


def recognises(start: str) -> bool:
    """Says whether the start of a file has a logged call.

    A call in a comment does not count, because a shape list may quote one.
    """
    positions = chain(
        hipblaslt_log.call_positions(start),
        lookup_log.lookup_positions(start),
        (match.start() for match in _ROCBLAS_CALL.finditer(start)),
    )
    for position in positions:
        line_start = start.rfind("\n", 0, position) + 1
        if not start.startswith(("# ", "//"), line_start):
            return True
    return False


def read(file: TextFile, options: ReadOptions, collector: ShapeCollector) -> None:
    """Adds the GEMMs of a log of any size, or refuses one that has no call, whole or damaged."""
    path = file.path
    calls = hipblaslt_log.HipblasltCalls(path, collector)
    lookups = lookup_log.AiterLookups(path, options, collector)
    characters = rocblas_calls = 0
    for block in _with_whole_commands(file.blocks()):
        calls.scan(block)
        lookups.scan(block)
        if "rocblas" in block:  # far quicker than the pattern
            rocblas_calls += len(_ROCBLAS_CALL.findall(block))
        characters += len(block)
        if characters > MAX_CHARACTERS_BEFORE_A_CALL and not (calls.has_calls or lookups.has_any):
            break
    calls.finish(has_other_calls=lookups.has_any)
    lookups.finish()
    has_ours = calls.has_calls or lookups.has_any
    if rocblas_calls:
        _report_rocblas(path, rocblas_calls, has_ours, collector)
    elif not has_ours:
        raise InputError(f"{path}: found no GEMM; {EXPECTED}")


def _with_whole_commands(blocks: Iterable[str]) -> Iterator[str]:
    """Cuts the blocks again so that no command, which may have several lines, spans two."""
    held = ""
    for block in blocks:
        text = held + block
        last_command = text.rfind(hipblaslt_log.PROGRAM, -_MAX_COMMAND_CHARACTERS)
        if last_command < 0:
            cut = len(text)
        else:
            cut = text.rfind("\n", 0, last_command) + 1
            if len(text) - cut > 2 * _MAX_COMMAND_CHARACTERS:
                cut = last_command  # holding back all of a very long line would have no bound
        yield text[:cut]
        held = text[cut:]
    yield held


def _report_rocblas(path: Path, count: int, has_ours: bool, collector: ShapeCollector) -> None:
    """Tells the user of rocBLAS's calls: in a notice, or in an error if the log has no others."""
    calls = f"{counted(count, 'rocBLAS call')}, which gemmtune does not tune"
    if has_ours:
        collector.notice(path, f"skipped {calls}")
    else:
        collector.errors.add(
            f"{path}: has only {calls}. Record hipBLASLt's with HIPBLASLT_LOG_MASK=32; "
            "TORCH_BLAS_PREFER_HIPBLASLT=1 makes torch use that library"
        )
