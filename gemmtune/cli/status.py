"""`gemmtune status OUT`"""

import argparse
import json
import shlex
from pathlib import Path

import msgspec

from gemmtune.journal.files import RunFiles
from gemmtune.journal.known_faults import read_current_state
from gemmtune.journal.lock import current_holder
from gemmtune.report.diagnosis import diagnosis
from gemmtune.report.summary import RunStatus, describe, describe_identity


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gemmtune status", description="How far a run has come.")
    parser.add_argument("output", type=Path, metavar="OUT", help="the run's tuned CSV")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def execute(arguments: argparse.Namespace) -> int:
    files = RunFiles.of(arguments.output)
    holder, state = current_holder(files), read_current_state(files)
    status = RunStatus.of(state)
    stage = "running" if holder else "finished" if status.is_finished else "interrupted"
    if arguments.json:
        facts = {
            "output": str(files.output),
            "state": stage,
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
                    "layer": each.layer,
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
        }
        print(json.dumps(msgspec.to_builtins(facts), indent=2))
        return 0
    detail = {"running": f" ({holder})", "interrupted": "; the same command resumes"}
    print(f"{files.output}: {stage}{detail.get(stage, '')}")
    print("\n".join([*describe_identity(state), *describe(status, files)]))
    if state.damaged_lines:
        print(f"Damaged lines in {files.journal}: {', '.join(map(str, state.damaged_lines))}")
    return 0
