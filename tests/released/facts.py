"""These functions reduce what the commands print and write to facts that no rewording changes."""

import csv
from collections import defaultdict
from html.parser import HTMLParser
from pathlib import Path

# The solution at each token count, by layer.
Entries = dict[str, dict[int, str]]

_PLAIN_SHAPE = {
    "bias": False,
    "scale": "none",
    "preshuffled": False,
    "layout": "TN",
    "lda": None,
    "ldb": None,
    "ldd": None,
    "batch": 1,
    "beta": 0.0,
    "activation": "none",
    "b_dtype": None,
    "bias_type": None,
    "strides": None,
}
_AITER_KEY = ("N", "K", "bias", "dtype", "outdtype", "scaleAB", "bpreshuffle")
_OVERRIDE_KEY = ("transA", "transB", "batch_count", "m", "k", "a_type", "b_type", "c_type")


def layer_text(shape: dict) -> str:
    """Names a JSON shape but for its M. A field that a format lacks counts as its plain value."""
    words = [f"N={shape['n']}", f"K={shape['k']}", f"{shape['dtype']}->{shape['out_dtype']}"]
    for field, plain in _PLAIN_SHAPE.items():
        if shape.get(field, plain) != plain:
            words.append(f"{field}={shape[field]}")
    return " ".join(words)


def shape_text(shape: dict) -> str:
    """Names a JSON shape."""
    return f"M={shape['m']} {layer_text(shape)}"


def _rounded(number: float | None) -> float | None:
    """Drops the last digits, which depend on the order of a sum."""
    return None if number is None else round(number, 6)


def _shapes(items: list[dict]) -> list[str]:
    return sorted(shape_text(item["shape"]) for item in items)


def _rejections(items: list[dict]) -> list[str]:
    return sorted(
        f"{item['id']} solution {item['solution']['index']} at {shape_text(item['shape'])}"
        for item in items
    )


def _retired_gpus(items: list[dict]) -> list[str]:
    return sorted(item["device"]["address"] for item in items)


def _coverage(items: list[dict]) -> dict[str, dict]:
    return {
        layer_text(item["layer"]): {
            "sizes": item["sizes"],
            "missing": item["missing"],
            "failures": len(item["failures"]),
            "unsafe_defaults": len(item["unsafe_defaults"]),
        }
        for item in items
    }


def _models(items: list[dict]) -> dict[str, dict]:
    models = {}
    for model in items:
        steps = {
            f"{step['kind']} of {step['tokens']} tokens": {
                field: _rounded(step[field]) for field in ("default_us", "tuned_us", "saved")
            }
            for step in model["steps"]
        }
        models[model["name"]] = {"reach": model["reach"], "steps": steps}
    return models


_STATUS_FIELDS_AS_GIVEN = (
    "state",
    "identity",
    "shapes",
    "tuned",
    "pending",
    "skipped",
    "tuned_earlier",
    "quarantined",
    "convicted",
    "damaged_lines",
)
_STATUS_FIELDS_REDUCED = {
    "failed": _shapes,
    "unsafe_defaults": _shapes,
    "audit_left_out": _shapes,
    "rejected": _rejections,
    "retired": _retired_gpus,
    "slower_routes": len,
    "speedup": _rounded,
    "weighted_speedup": _rounded,
    "coverage": _coverage,
    "models": _models,
}


def status_facts(status: dict) -> dict:
    """Reduces the object of `status --json`. A field that the release lacks is left out."""
    facts = {field: status[field] for field in _STATUS_FIELDS_AS_GIVEN if field in status}
    for field, reduce in _STATUS_FIELDS_REDUCED.items():
        if field in status:
            facts[field] = reduce(status[field])
    return facts


def quarantine_facts(entries: list[dict]) -> dict[str, dict]:
    """Reduces the list of `quarantine --json` to the evidence against each kernel, by its id."""
    as_given = ("status", "solution", "reason", "phase", "signal", "address", "time", "remembered")
    facts = {}
    for entry in entries:
        facts[entry["id"]] = {field: entry[field] for field in as_given}
        facts[entry["id"]]["shape"] = shape_text(entry["shape"])
        facts[entry["id"]]["gpu"] = entry["gpu"]["address"]
        facts[entry["id"]]["placement"] = entry["scene"]["placement"] if entry["scene"] else None
    return facts


def read_rows(path: Path) -> list[dict[str, str]]:
    """Reads a CSV that has one header."""
    return list(csv.DictReader(path.read_text().splitlines()))


def aiter_entries(path: Path) -> Entries:
    """Reads a file in the format of aiter's tuned CSV."""
    entries = defaultdict(dict)
    for row in read_rows(path):
        layer = " ".join(f"{column}={row[column]}" for column in _AITER_KEY)
        entries[layer][int(row["M"])] = f"{row['libtype']} {row['solidx']}"
    return entries


def override_entries(path: Path) -> Entries:
    """Reads hipBLASLt's override file, in which `n` counts the tokens."""
    entries = defaultdict(dict)
    _revision, *lines = csv.reader(path.read_text().splitlines())
    for header, cells in zip(lines[::2], lines[1::2], strict=True):
        row = dict(zip(header, cells, strict=True))
        layer = " ".join(f"{column}={row[column]}" for column in _OVERRIDE_KEY)
        entries[layer][int(row["n"])] = row["solution_index"]
    return entries


def tunableop_entries(path: Path) -> dict[str, str]:
    """Reads TunableOp's file, as its validators and the solution for each signature."""
    lines = csv.reader(path.read_text().splitlines())
    return {f"{cells[0]} {cells[1]}": cells[2] for cells in lines}


def vllm_legacy_entries(path: Path) -> dict[str, str]:
    """Reads the file of vLLM's ROCm fork, as the solution for each of its shapes."""
    return {f"M={row['M']} N={row['N']} K={row['K']}": row["solidx"] for row in read_rows(path)}


def as_runs(entries: Entries) -> dict[str, dict[str, str]]:
    """Joins neighbouring token counts that have one solution, under a key such as `1-11`."""
    layers = {}
    for layer, solutions in sorted(entries.items()):
        layers[layer] = {}
        for tokens, solution in sorted(solutions.items()):
            if solutions.get(tokens - 1) != solution:
                first = tokens
            if solutions.get(tokens + 1) != solution:
                layers[layer][f"{first}-{tokens}"] = solution
    return layers


def each_entry(layers: dict[str, dict[str, str]]) -> set[tuple[str, int, str]]:
    """Undoes `as_runs`, and gives each layer, token count and solution."""
    entries = set()
    for layer, runs in layers.items():
        for run, solution in runs.items():
            first, last = map(int, run.split("-"))
            entries.update((layer, tokens, solution) for tokens in range(first, last + 1))
    return entries


class _Tables(HTMLParser):
    """Collects the text of a page's tables, each as a list of rows."""

    def __init__(self) -> None:
        super().__init__()
        self.tables: list[list[list[str]]] = []
        self._is_in_cell = False

    def handle_starttag(self, tag, attributes) -> None:
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("th", "td"):
            self.tables[-1][-1].append("")
            self._is_in_cell = True

    def handle_endtag(self, tag) -> None:
        if tag in ("th", "td"):
            self._is_in_cell = False

    def handle_data(self, data) -> None:
        if self._is_in_cell:
            self.tables[-1][-1][-1] += data.strip()


def report_rows(path: Path) -> list[str]:
    """Reads each tuned shape and its solution from the report, which lists every kind of GEMM."""
    page = _Tables()
    page.feed(path.read_text(encoding="utf-8"))
    ((header, *body),) = [table for table in page.tables if {"M", "Solution"} <= set(table[0])]
    rows = [dict(zip(header, cells, strict=True)) for cells in body]
    return sorted(f"M={row['M']} N={row['N']} K={row['K']}: {row['Solution']}" for row in rows)
