"""An entry of the quarantine, for people and for programs."""

import msgspec

from gemmtune.fault_address import explain, fault_address, topology_node
from gemmtune.journal.records import Quarantined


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
        "recurrence": entry.recurrence and entry.recurrence.value,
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
        "rerun": entry.recurrence and entry.recurrence.value,
        "time": entry.time + (" (remembered from another run)" if entry.remembered else ""),
    }
    lines = (f"  {name:<9}{value}" for name, value in fields.items() if value not in (None, ""))
    return "\n".join([f"{entry.id}  {entry.cause} in the {entry.phase} phase", *lines])
