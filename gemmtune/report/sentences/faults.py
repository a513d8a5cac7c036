"""These sentences say what is to blame for faults and wrong outputs, and what to do about it."""

from gemmtune.journal.codes import RecheckStage, Retirement
from gemmtune.journal.records import Rejected
from gemmtune.report.status.faults import Conviction, Faults, Remembered, ScatteredFaults, Suspects
from gemmtune.verdicts import VerdictKind

_LISTED = 3
_ADVICE = {
    Retirement.MEMORY: "Stop what else is using it.",
    Retirement.STARTS: "Run `gemmtune doctor`.",
}
# What each kind of rejection is called, and where it holds.
REJECTION_TITLES = {
    VerdictKind.WRONG: "Rejected as wrong",
    VerdictKind.IMPRECISE: "Rejected as imprecise",
    VerdictKind.REFUSED: "Refused by the library",
}
_REJECTION_SCOPES = {
    VerdictKind.WRONG: "and in no file of ours",
    VerdictKind.IMPRECISE: "each in its own layer only",
    VerdictKind.REFUSED: "each at its own shape only",
}


def diagnosis(faults: Faults, out: str) -> list[str]:
    """Names the GPUs, the machine or the kernels to blame. `out` is the output, for a shell."""
    lines = []
    for retired in faults.retired:
        advice = _ADVICE.get(retired.cause, "Have it checked.")
        lines.append(f"{retired.device} was retired: {retired.reason}. {advice}")
    if faults.scattered:
        lines.append(_scattered_text(faults.scattered))
    for conviction in faults.convictions[:_LISTED]:
        lines.append(_conviction_text(conviction, out))
    if unlisted := faults.convictions[_LISTED:]:
        lines.append(f"{len(unlisted)} more kernels are convicted.")
    if faults.suspects:
        lines += _suspects_lines(faults.suspects, out)
    return lines


def rejection_counts(faults: Faults, more: str) -> list[str]:
    """Gives a line for each kind of rejection. `more` is the command that lists them."""
    return [
        f"{REJECTION_TITLES[kind]} ({len(rejections)}), {_REJECTION_SCOPES[kind]}: {more}"
        for kind, rejections in faults.only_rejected.items()
    ]


def rejection_text(rejection: Rejected) -> str:
    """Says in one line which solution was rejected, where, and why."""
    text = (
        f"{rejection.id} solution {rejection.solution.index} at {rejection.launched_shape}: "
        f"{rejection.reason}"
    )
    if rejection.recheck is RecheckStage.NOT_NEEDED:
        return text
    return f"{text}; {rejection.recheck}"


def what_they_did(remembered: Remembered) -> str:
    """Says what the remembered kernels did in other runs, as in "a kernel that faulted"."""
    if not remembered.wrong_count:
        return "faulted"
    if not remembered.faulted_count:
        return "gave wrong output"
    return "faulted or gave wrong output"


def _scattered_text(faults: ScatteredFaults) -> str:
    count = f"{faults.count} faults" if faults.are_all_faults else f"{faults.count} more faults"
    where = f"on {faults.worst_gpu}"
    if faults.gpu_count > 1:
        where = f"on {faults.gpu_count} GPUs ({faults.count_on_worst_gpu} {where})"
    return (
        f"The machine is the likely cause of {count} {where}: they came in {faults.kernel_count} "
        "kernels, which all passed retrials. Run `gemmtune doctor`, and read dmesg."
    )


def _conviction_text(conviction: Conviction, out: str) -> str:
    what = str(conviction.cause)
    if conviction.gpu_count > 1:
        what += f" on {conviction.gpu_count} GPUs"
    return f"Kernel {conviction.id} is faulty ({what}): gemmtune repro {out} {conviction.id}"


def _suspects_lines(suspects: Suspects, out: str) -> list[str]:
    cost = f"Shapes tuned without them: {suspects.rows_tuned_without}"
    if suspects.rows_lost:
        cost += (
            f"; they had won {suspects.rows_lost}, "
            f"which are now up to {suspects.largest_loss:.1%} slower"
        )
    lines = [f"Kernels kept out as suspects: {suspects.count}. {cost}."]
    lines += (f"  {count} because {stage}" for stage, count in suspects.counts_by_stage.items())
    lines.append(f"  To try one again: gemmtune quarantine {out} --release ID")
    return lines
