"""Converts the records of format 1 to format 3. The lines stay in the file as they are."""

from typing import Any

# Frozen here, since today's wording may change.
_CAUSES = {
    "the device or library is unusable": "unusable",
    "killed or stopped from outside": "outside",
    "out of memory": "out_of_memory",
    "an error in gemmtune": "our_error",
    "GPU hang or reset": "reset",
    "ECC error": "ecc",
    "memory fault": "memory_fault",
    "illegal instruction": "illegal_instruction",
    "host segfault": "segfault",
    "stray write": "stray_write",
    "spoils later launches": "spoils",
    "missed deadline": "deadline",
    "unexplained exit": "exit",
    "wrong output": "wrong",
    "the machine went down": "machine_down",
}
_STAGES = {None: "awaiting_retrial", "intermittent": "rerun_once", "reproduced": "convicted"}
_TIMING_METHODS = {
    "graphs": "graphs",
    "plain batches": "plain_batches",
    "the host's clock": "host_clock",
}
# For each part of format 3's `tuned` record: its fields, by their old names.
_PARTS = {
    "winner": {"solution": "solution", "time_us": "time_us", "workspace_bytes": "workspace_bytes"},
    "default": {
        "default": "solution",
        "default_time_us": "time_us",
        "default_workspace_bytes": "workspace_bytes",
        "default_flaw": "flaw",
    },
    "search": {
        "effort": "effort",
        "leaders": "leaders",
        "avoided": "quarantined",
        "solutions": "solutions",
        "solutions_timed": "solutions_timed",
        "timing_method": "timing_method",
        "duration_s": "duration_s",
    },
    "audit": {
        "audit_wanted": "wanted",
        "audit_left_out": "left_out",
        "audit_s": "duration_s",
        "slower_at": "slower_at",
    },
}
_RENAMED = {
    "scene": "setup",
    "lean": "small_workspace",
    "rivalry": "aiter",
    "why_no_rivalry": "why_aiter_untimed",
}


def convert(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a record as format 3 has them."""
    if kind not in ("tuned", "quarantined", "launching"):
        return fields
    record = {_RENAMED.get(name, name): value for name, value in fields.items()}
    if kind == "tuned":
        _split_into_parts(record)
    elif kind == "quarantined":
        record["cause"] = _CAUSES[record.pop("reason")]
        record["stage"] = _STAGES[record.pop("recurrence", None)]
    return record


def _split_into_parts(record: dict[str, Any]) -> None:
    record["timing_method"] = _TIMING_METHODS.get(record.get("timing_method", ""))
    for part, names in _PARTS.items():
        record[part] = {new: record.pop(old) for old, new in names.items() if old in record}
    if not record["default"].get("solution"):
        record["default"] = None
