"""A run for programs: `status --json`, `--json` and the API's `attrs` share these fields."""

import shlex
from typing import Any

import msgspec

from gemmtune.consumers.consumer import UnsafeRows
from gemmtune.journal.files import RunFiles
from gemmtune.journal.lock import Holder
from gemmtune.report.diagnosis import diagnosis
from gemmtune.report.run_status import RunStatus
from gemmtune.report.steps import ModelGain, Step

Facts = dict[str, Any]


def stage_of(status: RunStatus, holder: Holder | None) -> str:
    return "running" if holder else "finished" if status.is_finished else "interrupted"


def run_facts(
    status: RunStatus, files: RunFiles, unsafe_rows: UnsafeRows | None, holder: Holder | None = None
) -> Facts:
    state = status.state
    facts = {
        "output": str(files.output),
        "state": stage_of(status, holder),
        "holder": holder and {"host": holder.host, "pid": holder.pid, "since": holder.since},
        "identity": state.identity,
        "shapes": status.total,
        "tuned": len(status.rows),
        "pending": len(status.pending),
        "skipped": status.skipped,
        "failed": [{"shape": s, "reason": why} for s, why in status.failures.items()],
        "unsafe_defaults": [
            {"shape": shape, "reason": why} for shape, why in status.unsafe_defaults.items()
        ],
        "coverage": [
            {
                "layer": each.layer.one_token,
                "sizes": len(each.wanted),
                "missing": each.missing.runs,
                "failures": each.failures,
                "unsafe_defaults": [
                    {"solution": default, "sizes": sizes.runs}
                    for default, sizes in each.unsafe_defaults.items()
                ],
            }
            for each in status.coverage
        ],
        "quarantined": len(state.quarantine),
        "convicted": sum(entry.is_convicted for entry in state.quarantine.values()),
        "diagnosis": diagnosis(state, shlex.quote(str(files.output))),
        "rejected": [
            {
                "id": r.id,
                "shape": r.shape,
                "solution": r.solution,
                "gpu": r.device,
                "reason": r.reason,
            }
            for r in state.rejections()
        ],
        "retired": state.retired,
        "speedup": status.speedup,
        "weighted_speedup": status.weighted_speedup,
        "audit_left_out": [
            {"shape": row.shape, "checks": row.audit.left_out}
            for row in status.rows
            if row.audit.left_out
        ],
        "slower_routes": status.slower_routes,
        "damaged_lines": state.damaged_lines,
        "tuned_earlier": len(status.earlier_rows),
        "slower_rows": [{"shape": row.shape, "speedup": row.speedup} for row in status.slower_rows],
        "unsafe_rows": list(unsafe_rows.descriptions) if unsafe_rows else [],
        "models": list(map(_model_facts, status.gains)),
    }
    return dict(msgspec.to_builtins(facts))


def _model_facts(gain: ModelGain) -> Facts:
    def step_facts(step: Step) -> Facts:
        return vars(step) | {"saved": step.saved}

    return {
        "name": gain.model.name,
        "reach": gain.model.reach,
        "routed_share": gain.model.routed_share,
        **{step.kind: step_facts(step) for step in gain.typical_steps},
        "steps": list(map(step_facts, gain.steps)),
    }
