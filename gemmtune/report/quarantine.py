"""An entry of the quarantine, for people and for programs."""

from collections.abc import Sequence

import msgspec

from gemmtune.fault_address import explain, fault_address, topology_node
from gemmtune.journal.records import Cause, Quarantined, Stage, Tally


def entry_as_json(entry: Quarantined) -> dict[str, object]:
    return {
        "id": entry.id,
        "solution": entry.solution.index,
        "solution_name": entry.solution.name,
        "kernel": entry.solution.kernel,
        "reason": str(entry.cause),
        "shape": msgspec.to_builtins(entry.shape),
        "gpu": msgspec.to_builtins(entry.device),
        "signal": entry.signal,
        "message": entry.message,
        "address": None if (address := fault_address(entry.message)) is None else hex(address),
        "node": topology_node(entry.message),
        "explanation": explain(entry.message, entry.setup),
        "recurrence": _recurrence(entry),
        "status": "convicted" if entry.is_convicted else "suspect",
        "evidence": {
            "stage": entry.stage.value,
            "summary": evidence(entry),
            "retrial": msgspec.to_builtins(entry.retrial),
            "controls": msgspec.to_builtins(entry.controls),
        },
        "remembered": entry.remembered,
        "scene": msgspec.to_builtins(entry.setup),
        "phase": entry.phase.value,
        "time": entry.time,
    }


def entry_as_text(entry: Quarantined) -> str:
    node = topology_node(entry.message)
    fields = {
        "solution": entry.solution.index,
        "kernel": entry.solution.kernel,
        "shape": entry.shape,
        "launch": entry.setup and f"M={entry.setup.m}, {entry.setup.placement.value} placement",
        "gpu": f"{entry.device}{'' if node is None else f', which ROCr calls node-{node}'}",
        "signal": entry.signal or "none",
        "message": entry.message,
        "address": explain(entry.message, entry.setup),
        "rerun": _recurrence(entry),
        "status": f"{'convicted' if entry.is_convicted else 'suspect'}: {evidence(entry)}",
        "holds": "at this size and larger ones" if entry.spares_smaller_shapes else None,
        "time": entry.time + (" (remembered from another run)" if entry.remembered else ""),
    }
    lines = (f"  {name:<9}{value}" for name, value in fields.items() if value not in (None, ""))
    return "\n".join([f"{entry.id}  {entry.cause} in the {entry.phase} phase", *lines])


def evidence(entry: Quarantined) -> str:
    if not entry.is_convicted:
        return str(entry.stage) + (f" ({_tally(entry.retrial)})" if entry.retrial else "")
    if entry.cause is Cause.WRONG:
        return "it was wrong again in a fresh worker, where other GEMMs were right"
    if entry.retrial:
        return f"by itself {_tally(entry.retrial)}; other kernels there {_tally(entry.controls)}"
    if entry.cause is Cause.MACHINE_DOWN:
        return "it was in flight at the second of two crashes"
    return "it faulted twice, in an earlier release"


def _tally(tallies: Sequence[Tally]) -> str:
    faults, launches = sum(t.faults for t in tallies), sum(t.launches for t in tallies)
    return f"{faults} of {launches:,} launches faulted"


def _recurrence(entry: Quarantined) -> str | None:
    if entry.stage in (Stage.PASSED, Stage.UNEXPLAINED, Stage.RERUN_ONCE):
        return "intermittent"
    return "reproduced" if entry.is_convicted or any(t.faults for t in entry.retrial) else None
