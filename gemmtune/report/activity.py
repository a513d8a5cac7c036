"""What each GPU of a run in progress is doing, and how long the rest will take."""

from dataclasses import dataclass
from statistics import mean

from gemmtune.gemm import Device, Shape
from gemmtune.journal.lock import Holder
from gemmtune.journal.run_activity import RunActivity
from gemmtune.journal.state import State
from gemmtune.plural import counted
from gemmtune.report.run_status import RunStatus
from gemmtune.sizes import Sizes


@dataclass(frozen=True)
class GpuActivity:
    gpu: Device
    doing: str
    shape: Shape | None = None
    for_s: float | None = None


@dataclass(frozen=True)
class Activity:
    gpus: list[GpuActivity]
    time_left_s: float | None = None  # None until a job has ended
    untimed_sizes: int = 0  # token counts that the estimate lacks, since no span has ended yet

    @classmethod
    def of(cls, status: RunStatus, holder: Holder, now_s: float) -> "Activity":
        state, started = status.state, status.state.started
        if started is None or started.time < holder.since:  # its workers are starting
            return cls([])
        jobs = state.activity
        retired = {each.device for each in state.retired}
        gpus = [
            GpuActivity(gpu, "retired") if gpu in retired else _gpu_activity(jobs, gpu, now_s)
            for gpu in sorted(jobs.latest, key=lambda gpu: (gpu.node, gpu.number))
        ]
        if not (jobs.shape_jobs_s or jobs.sizes_jobs_s):
            return cls(gpus)
        gpu_count = max(1, len(jobs.latest.keys() - retired))
        shape_s, span_s = (
            mean(times_s or [0]) / gpu_count for times_s in (jobs.shape_jobs_s, jobs.sizes_jobs_s)
        )
        again = state.outdated.union(row.shape for row in status.quick_rows)
        spans = _open_sizes(state)
        rows_s, rest_s = len(status.pending) * shape_s, len(again) * shape_s + len(spans) * span_s
        if started.deadline_s is not None:  # a budget waits for missing rows only
            rest_s = min(rest_s, max(0.0, started.deadline_s - now_s - rows_s))
        return cls(gpus, rows_s + rest_s, 0 if span_s else sum(map(len, spans)))

    def lines(self) -> list[str]:
        left = "not known yet" if self.time_left_s is None else f"about {_text(self.time_left_s)}"
        if self.untimed_sizes:
            left += f", and then {counted(self.untimed_sizes, 'further token count')}"
        return [
            f"Time left: {left}.",
            *(
                f"  {each.gpu}: {each.doing}"
                + ("" if each.for_s is None else f", for {_text(each.for_s)}")
                for each in self.gpus
            ),
        ]


def _gpu_activity(jobs: RunActivity, gpu: Device, now_s: float) -> GpuActivity:
    taken = jobs.latest[gpu]
    if jobs.in_hand.get(taken.subject) is not taken:
        return GpuActivity(gpu, "between shapes")
    doing = f"covering {taken.sizes}" if taken.sizes else f"tuning {taken.shape}"
    return GpuActivity(gpu, doing, taken.shape, max(0.0, now_s - taken.time_s))


def _open_sizes(state: State) -> list[Sizes]:
    """Returns what is left of each job of many token counts that has not ended."""
    assert state.started
    found = []
    for asked in state.started.sizes:
        left = asked.sizes - state.table.covered_sizes(asked.layer, with_outdated=False)
        if left and asked not in state.failures:
            found.append(left)
    return found


def _text(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
