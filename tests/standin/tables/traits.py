"""Gives solutions the traits that make AMD's dense tables hard on a tuner."""

import re
import zlib
from collections.abc import Callable
from dataclasses import replace

from .entries import Entry, Record

HAND_WRITTEN_MAPPINGS = (1, 4, 8, 16)
SPLIT_K_PREDICATES = ("GlobalSplitUCheckMinK", "WorkgroupNumberCheck", "SynchronizerSizeCheck")


def change_share(
    entries: list[Entry], share: float, change: Callable[[Record], Record]
) -> list[Entry]:
    """Chooses by kernel, since the solutions of one kernel share its code and so its traits."""

    def is_chosen(solution: Record) -> bool:
        key = f"{change.__name__} {solution['kernelName']}"
        return zlib.crc32(key.encode()) < share * 2**32

    return [
        replace(entry, solution=change(entry.solution)) if is_chosen(entry.solution) else entry
        for entry in entries
    ]


def needing_n_multiple_of_8(solution: Record) -> Record:
    """The library's n is aiter's M. Tensile's second AFEM word is the multiple for n."""
    multiple = {"type": "Free1SizeMultiple", "index": 0, "value": 8}
    renamed = _renamed(solution, {r"(_AFEM\d+_AFEM)\d+": r"\g<1>8"})
    return _with_predicates(renamed, [*_predicates(solution), multiple])


def as_stream_k(solution: Record) -> Record:
    """As in AMD's gfx950 logic: two-tile stream-K, with partial tiles in the workspace."""
    renamed = _renamed(
        solution, {r"_GSU\d+_": "_GSU0_", "_GSUAMBSK_": "_GSUAMB_", "_SK0_": "_SK3_"}
    )
    kept = [each for each in _predicates(solution) if each["type"] not in SPLIT_K_PREDICATES]
    settings = {"streamK": 3, "globalSplitU": 0, "globalAccumulation": 4}
    return _with_predicates(renamed, kept) | {
        "sizeMapping": solution["sizeMapping"] | settings,
        "internalArgsSupport": solution["internalArgsSupport"] | {"gsu": False},
    }


def hand_written(model: Record) -> list[Entry]:
    """Solutions of one kernel, whose names do not show that their launch settings differ."""
    tile = re.search(r"_MT\w+?_", model["name"])[0]
    name = f"Custom_Cijk{tile}shortname0"
    return [
        Entry(
            model
            | {"name": name, "kernelName": name}
            | {"sizeMapping": model["sizeMapping"] | {"workGroupMapping": mapping}},
            exact_sizes=([96, 96, 1, 96 * mapping],),
        )
        for mapping in HAND_WRITTEN_MAPPINGS
    ]


def _renamed(solution: Record, replacements: dict[str, str]) -> Record:
    names = {field: solution[field] for field in ("name", "kernelName")}
    for pattern, replacement in replacements.items():
        names = {field: re.sub(pattern, replacement, name) for field, name in names.items()}
    return solution | names


def _predicates(solution: Record) -> list[Record]:
    return solution["problemPredicate"]["value"]


def _with_predicates(solution: Record, predicates: list[Record]) -> Record:
    return solution | {"problemPredicate": {"type": "And", "value": predicates}}
