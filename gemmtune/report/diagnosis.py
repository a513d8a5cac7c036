"""What is to blame, and what to do about it. The summary opens with this."""

from collections import Counter

from gemmtune.gemm import kernel_id
from gemmtune.journal.gpu_history import are_scattered
from gemmtune.journal.records import Quarantined, Retirement
from gemmtune.journal.state import State

_LISTED = 3
_ADVICE = {
    Retirement.MEMORY: "Stop what else is using it.",
    Retirement.STARTS: "Run `gemmtune doctor`.",
}


def diagnosis(state: State, out: str) -> list[str]:
    """`out` is the output, as a shell takes it."""
    own = [entry for entry in state.quarantine.values() if not entry.remembered]
    convicted = [entry for entry in own if entry.is_convicted]
    lines = [
        f"{each.device} was retired: {each.reason}. {_ADVICE.get(each.cause, 'Have it checked.')}"
        for each in state.retired
    ]
    lines += _machine(state)
    lines += (
        f"{_conviction(entry)}: gemmtune repro {out} {entry.id}" for entry in convicted[:_LISTED]
    )
    if len(convicted) > _LISTED:
        lines.append(f"{len(convicted) - _LISTED} more kernels are convicted.")
    if suspects := [entry for entry in own if not entry.is_convicted]:
        lines += _suspects(state, suspects, out)
    return lines


def _machine(state: State) -> list[str]:
    faults = state.gpus.on_working_gpus()
    if not are_scattered(faults, len(state.gpus.launches)):
        return []
    kernels, gpus = len({f.kernel for f in faults}), Counter(f.device for f in faults)
    worst, count = gpus.most_common(1)[0]
    where = f"on {len(gpus)} GPUs ({count} on {worst})" if len(gpus) > 1 else f"on {worst}"
    more = "more " * (len(faults) < len(state.gpus.faults))
    return [
        f"The machine is the likely cause of {len(faults)} {more}faults {where}: they came in "
        f"{kernels} kernels, which all passed retrials. Run `gemmtune doctor`, and read dmesg."
    ]


def _conviction(entry: Quarantined) -> str:
    gpus = len({entry.device, *(each.device for each in entry.retrial if each.faults)})
    where = f" on {gpus} GPUs" if gpus > 1 else ""
    return f"Kernel {entry.id} is faulty ({entry.cause}{where})"


def _suspects(state: State, suspects: list[Quarantined], out: str) -> list[str]:
    ids = {entry.id for entry in suspects}
    rows = [row for row in state.row_results() if not ids.isdisjoint(row.search.skipped)]
    losses = [
        row.time_us / lost.time_us - 1
        for row in rows
        if (lost := state.displaced.get(row.shape)) and kernel_id(lost.solution.kernel) in ids
    ]
    cost = f"Shapes tuned without them: {len(rows)}"
    if losses:
        cost += f"; they had won {len(losses)}, which are now up to {max(0, *losses):.1%} slower"
    stages = Counter(entry.stage for entry in suspects)
    return [
        f"Kernels kept out as suspects: {len(suspects)}. {cost}.",
        *(f"  {count} because {stage}" for stage, count in stages.items()),
        f"  To try one again: gemmtune quarantine {out} --release ID",
    ]
