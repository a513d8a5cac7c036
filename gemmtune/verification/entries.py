"""The entries of a TunableOp file or an override file, as rows to verify."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from gemmtune.consumers.override import reader as override_reader
from gemmtune.gemm import Scale, Shape
from gemmtune.inputs.call import Call, UntunableError
from gemmtune.inputs.lists import tunableop
from gemmtune.layers import coverable_size
from gemmtune.sizes import Sizes
from gemmtune.text.errors import InputErrors, quoted
from gemmtune.verification.rows import ListedRow, Listing

_HIPBLASLT = re.compile(r"gemm_hipblaslt_(?:[nt]{2}_)?([0-9]{1,10})")
_OTHER = re.compile(r"default|gemm_(?!hipblaslt)([a-z]+)_[\w-]+")
_SMALLEST_RANGE = 9  # entries; fewer are each run


def read_tunableop(path: Path, lines: Iterable[str]) -> Listing:
    validators, errors = {}, InputErrors()
    entries: list[tuple[int, Call, str, int]] = []
    for line, text in enumerate(lines, 1):
        try:
            validators.update(tunableop.validators_in(text))
            entries += ((line, call, *_solution(name)) for call, name in tunableop.results_in(text))
        except ValueError as error:
            errors.add_at(path, line, str(error))
    errors.raise_if_any()
    gfx = validators.get("GCN_ARCH_NAME", "").partition(":")[0]
    rows = (_entry(*entry, "", gfx, "") for entry in entries)
    return Listing(_in_ranges(rows), [], validators=validators)


def _solution(name: str) -> tuple[str, int]:
    """Its libtype and index. torch fails on a name that it does not know, so none may pass."""
    if found := _HIPBLASLT.fullmatch(name.lower()):
        return "hipblaslt", int(found[1])
    if found := _OTHER.fullmatch(name.lower()):
        return found[1] or "default", -1
    raise ValueError(f"the solution is {quoted(name)}; expected Gemm_Hipblaslt_1234 or the like")


def read_override(path: Path, lines: Iterable[str], scale: Scale) -> Listing:
    revision, entries = override_reader.read(path, lines, scale)
    rows = (
        _entry(each.line, each.call, "hipblaslt", each.solution, each.kernel, each.gfx, each.cu_num)
        for each in entries
    )
    return Listing(_in_ranges(rows), [], revision=revision)


def _entry(
    line: int, call: Call, libtype: str, index: int, kernel: str, gfx: str, cu_num: str
) -> ListedRow:
    cells = {"gfx": gfx, "cu_num": cu_num, "libtype": libtype}
    cells |= {"solidx": str(index), "kernelName": kernel}
    try:
        return ListedRow(line, cells, call.shape(), "", is_exact=True)
    except UntunableError as error:
        return ListedRow(line, cells, None, str(error), is_exact=True)


def _in_ranges(rows: Iterable[ListedRow]) -> list[ListedRow]:
    """A model has an entry for every M. Those with one solution are run at their ends only."""
    listed = list(_without_repeats(rows))
    alike: dict[tuple[object, ...], dict[int, int]] = defaultdict(dict)  # places by M
    for place, row in enumerate(listed):
        if row.shape and (size := coverable_size(row.shape)):
            alike[(size[0], *row.cells.values())][row.shape.m] = place
    for places in alike.values():
        if len(places) < _SMALLEST_RANGE:
            continue
        first, *middle, last = (places[m] for m in sorted(places))
        listed[last] = replace(listed[last], further_sizes=Sizes.of(places).runs)
        ends = tuple(filter(None, (listed[first].shape, listed[last].shape)))
        for place in middle:
            listed[place] = replace(listed[place], between=ends)
    return listed


def _without_repeats(rows: Iterable[ListedRow]) -> Iterator[ListedRow]:
    """Both consumers take the first entry for a shape."""
    seen: set[Shape | None] = set()
    for row in rows:
        is_repeat = row.shape is not None and row.shape in seen
        yield (
            replace(row, shape=None, why_no_shape="an earlier entry has its key")
            if is_repeat
            else row
        )
        seen.add(row.shape)
