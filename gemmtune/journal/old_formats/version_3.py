"""Converts the records of format 3 to format 4. Format 2 is format 3 with fewer kinds and fields.

Format 3 let a shape stand for a layer, or for the token counts of one job, and told the kinds of
rejection apart by their wording alone.
"""

import base64
import re
import zlib
from array import array
from typing import Any

import msgspec

from gemmtune.gemm import Shape
from gemmtune.layers import Layer

Fields = dict[str, Any]

_RENAMED_KINDS = {"covered": "choice", "span_finished": "finished", "survey": "lower_bounds"}
# The wording of format 3, which is frozen here since today's may change.
_REFUSALS = ("the library does not launch it", "it fails the library's", "the launch returned")
_LAUNCHED_M = re.compile(r" at M=(\d+)")
_PLACEMENT = re.compile(r" in the (\S+) placement")


class Converter:
    """Converts one journal's records in order, since a job's shape is explained by its run's."""

    def __init__(self) -> None:
        self._sizes_by_shape: dict[Shape, Fields] = {}  # the latest run's jobs of many sizes

    def convert(self, kind: str, record: Fields) -> tuple[str, Fields]:
        match kind:
            case "started":
                self._convert_started(record)
            case "taken" | "span_finished" | "failed":
                record["sizes"] = self._sizes_by_shape.get(_shape(record["shape"]))
            case "tuned":
                search = record.setdefault("search", {})
                search["skipped"] = search.pop("quarantined", [])
            case "covered":
                record["layer"], record["runs"] = _layer(record.pop("shape")), record.pop("sizes")
                is_audited = record.pop("is_audited", True)
                record["proof"] = {"device": record.pop("device"), "is_audited": is_audited}
            case "default_checked":
                record["runs"] = record.pop("sizes")
            case "outdated":
                record["layers"] = [_layer(shape) for shape in record["layers"]]
            case "screened":
                record["times_us"] = _pairs(record["times_us"])
            case "quarantined":
                record["predecessors"] = _pairs(record.get("predecessors", {}))
            case "rejected":
                _convert_rejection(record)
            case "survey":
                indices = array("q", zlib.decompress(base64.b64decode(record.pop("indices"))))
                record["solution_ids"] = zlib.compress(msgspec.msgpack.encode(indices.tolist()), 1)
        return _RENAMED_KINDS.get(kind, kind), record

    def _convert_started(self, record: Fields) -> None:
        self._sizes_by_shape = {
            _shape(span["shape"]): {"layer": _layer(span["shape"]), "runs": span["sizes"]}
            for span in record.pop("spans", [])
        }
        record["sizes"] = list(self._sizes_by_shape.values())
        for model in record.get("models", []):
            # A weight gradient was listed once for each of its token counts.
            by_layer = {_layer(use.pop("shape")): use for use in model["layers"]}
            model["layers"] = [use | {"layer": layer} for layer, use in by_layer.items()]


def _convert_rejection(record: Fields) -> None:
    """A failed check counts as wrong until a fresh worker has said how wrong, and where."""
    reason = record["reason"]
    if reason.startswith(_REFUSALS):
        record["kind"], record["recheck"] = "refused", "not_needed"
        return
    record["kind"], record["recheck"] = "wrong", "awaited"
    launched_m, placement = _LAUNCHED_M.search(reason), _PLACEMENT.search(reason)
    if launched_m or placement:
        record["setup"] = {
            "m": int(launched_m[1]) if launched_m else record["shape"]["m"],
            "placement": placement[1] if placement else "plain",
        }


def _shape(fields: Fields) -> Shape:
    return msgspec.convert(fields, Shape)


def _layer(shape_fields: Fields) -> Layer:
    return Layer.of(_shape(shape_fields))


def _pairs(by_index: Fields) -> list[tuple[int, Any]]:
    return [(int(index), value) for index, value in by_index.items()]
