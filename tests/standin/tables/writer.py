"""Writes tables that one build of hipBLASLt loads. Its own gfx1201 table supplies the format."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from .. import StandinUnavailable
from .entries import Entry, Record, read_table, write_table
from .problem_type import ProblemType

TEMPLATE = (
    "TensileLibrary_BB_BB_HA_Bias_SAV_UA_Type_BB_HPA_Contraction_l_Alik_Bljk_Cijk_Dijk_gfx1201.dat"
)
# These limit the sizes that a solution takes. All other predicates describe the problem type.
SIZE_PREDICATE = re.compile(
    r"\w+SizeMultiple|Leading\w+|Buffer\w+|Workgroup\w+|GlobalSplitU\w+|SynchronizerSizeCheck"
)
# Checked for each solution, and not when a table is chosen.
SOLUTION_PREDICATE = re.compile(r"\w+WhiteList|AmaxDCheck|KernelLanguageCompatible")
SIZE_PROPERTIES = ("FreeSizeA", "FreeSizeB", "BatchSize", "BoundSize")
NO_CODE = b"no GPU code"


def write_library(
    folder: Path, arch: str, tables: Iterable[tuple[ProblemType, list[Entry]]], own_tables: Path
) -> None:
    if not (own_tables / TEMPLATE).exists():
        raise StandinUnavailable(f"{own_tables} has no {TEMPLATE} to take the format from")
    template = read_table(own_tables / TEMPLATE)["solutions"][0]
    hardware = {"type": "AMDGPU", "value": {"type": "Processor", "value": arch}}

    stem_by_first_index, rows_by_operation, first = {}, defaultdict(list), 0
    for problem, entries in tables:
        stem = f"TensileLibrary_{problem.name_prefix}_{arch}"
        predicates = _type_predicates(template, problem)
        solutions = [
            _solution(template, entry.solution, problem, predicates, arch)
            | {"hardwarePredicate": hardware, "index": first + place, "libraryLogicIndex": place}
            for place, entry in enumerate(entries)
        ]
        table = {"solutions": solutions, "library": _picks_by_size(entries, first)}
        write_table(folder / f"{stem}.dat", table)
        (folder / f"{stem}.co").write_bytes(NO_CODE)

        selecting = [each for each in predicates if not SOLUTION_PREDICATE.fullmatch(each["type"])]
        placeholder = {"type": "Placeholder", "value": stem}
        rows_by_operation[problem.operation].append(_row(_all_of(selecting), placeholder))
        stem_by_first_index[first] = stem
        first += len(entries)

    write_table(folder / f"TensileLibrary_lazy_{arch}.dat", _index(hardware, rows_by_operation))
    write_table(folder / "TensileLiteLibrary_lazy_Mapping.dat", stem_by_first_index)
    (folder / f"Kernels.so-000-{arch}.hsaco").write_bytes(NO_CODE)


def _type_predicates(template: Record, problem: ProblemType) -> list[Record]:
    values = problem.predicate_values
    return [
        each | {"value": values.get(each["type"], each["value"])}
        for each in template["problemPredicate"]["value"]
        if not SIZE_PREDICATE.fullmatch(each["type"])
    ]


def _solution(
    template: Record, source: Record, problem: ProblemType, predicates: list[Record], arch: str
) -> Record:
    limits = [p for p in source["problemPredicate"]["value"] if SIZE_PREDICATE.fullmatch(p["type"])]
    solution = template | {
        "problemType": template["problemType"] | problem.fields,
        "problemPredicate": _all_of(predicates + limits),
    }
    for field in ("name", "kernelName"):
        name = re.sub(r"Cijk.*?(?=_MT)", problem.name_prefix, source[field], count=1)
        solution[field] = name.replace("_ISA942_", f"_ISA{arch.removeprefix('gfx')}_")
    for field in ("sizeMapping", "internalArgsSupport"):
        solution[field] = {key: source[field].get(key, own) for key, own in template[field].items()}
    if solution["name"].startswith("Custom_"):
        solution["sizeMapping"]["CustomKernelName"] = solution["name"]
    return solution


def _picks_by_size(entries: list[Entry], first_index: int) -> Record:
    def matching(distance: str, sizes_of_each: list[tuple[list[int], ...]]) -> Record:
        picks = sorted(
            (size, index)
            for index, sizes in enumerate(sizes_of_each, first_index)
            for size in sizes
        )
        return {
            "type": "Matching",
            "distance": distance,
            "properties": [{"type": name, "index": 0} for name in SIZE_PROPERTIES],
            "table": [{"key": size, "index": index, "speed": 0.0} for size, index in picks],
        }

    exact = matching("Equality", [entry.exact_sizes for entry in entries])
    grid = matching("GridBased", [entry.grid_sizes for entry in entries])
    return _first_match(
        [_row({"type": "EqualityMatching"}, exact), _row({"type": "TruePred"}, grid)]
    )


def _index(hardware: Record, rows_by_operation: dict[str, list[Record]]) -> Record:
    by_operation = {
        "type": "ProblemMap",
        "property": {"type": "OperationIdentifier"},
        "map": {
            operation: _first_match([_row({"type": "TruePred"}, _first_match(rows))])
            for operation, rows in rows_by_operation.items()
        },
    }
    library = {"type": "Hardware", "rows": [_row(hardware, by_operation)]}
    return {"version": "4", "solutions": [], "library": library}


def _all_of(predicates: list[Record]) -> Record:
    return {"type": "And", "value": predicates}


def _row(predicate: Record, library: Record) -> Record:
    return {"predicate": predicate, "library": library}


def _first_match(rows: list[Record]) -> Record:
    return {"type": "Problem", "rows": rows}
