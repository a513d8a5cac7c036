"""What tuning gained, in a few lines."""

from gemmtune.plural import counted
from gemmtune.report.run_status import RunStatus
from gemmtune.report.steps import ModelGain, Step, out_of_reach
from gemmtune.report.wording import time_text


def describe_gain(status: RunStatus) -> list[str]:
    """At most four lines. Several models have one for their shapes together."""
    lines = describe_model(status.gains[0]) if len(status.gains) == 1 else []
    if (lines and status.gains[0].steps) or not status.speedup:
        return lines
    best = max(row.speedup or 0 for row in status.rows)
    speedups = [
        f"Speed-up over the library's default: {status.speedup:.2f}x (geometric mean), "
        f"up to {best:.2f}x."
    ]
    if status.weighted_speedup:
        speedups.append(f"Weighted by the input's call counts: {status.weighted_speedup:.2f}x.")
    return speedups + lines


def describe_model(gain: ModelGain) -> list[str]:
    title = f"GEMM time in one step of {gain.model.name}:"
    lines = [
        f"  {step_text(step) + ':':<26}{time_text(step.default_us):>10} -> "
        f"{time_text(step.tuned_us):>10}   {saved_text(step)}"
        for step in gain.typical_steps
    ]
    if unreached := out_of_reach(gain.model):
        lines.append(f"  Out of reach: {unreached}.")
    if not gain.steps:
        title = f"{gain.model.name}: no whole step has been timed."
    return [title, *lines]


def step_text(step: Step) -> str:
    return f"{step.kind}, {counted(step.tokens, 'token')}"


def saved_text(step: Step) -> str:
    return f"{abs(step.saved) * 100:.1f} % {'saved' if round(step.saved, 3) >= 0 else 'lost'}"
