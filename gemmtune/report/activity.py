"""What each GPU of a run in progress is doing, and how long the rest will take."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from statistics import mean

from gemmtune.gemm import Device, Shape
from gemmtune.journal.files import RunFiles
from gemmtune.journal.lines import NewerFormatError, decode
from gemmtune.journal.lock import Holder
from gemmtune.journal.records import Failed, Record, SpanFinished, Started, Taken, Tuned
from gemmtune.journal.state import State
from gemmtune.plural import counted
from gemmtune.report.coverage import layer_text
from gemmtune.report.run_status import RunStatus
from gemmtune.sizes import Sizes

_RECENT_JOBS = 20  # a layer's first shapes take far longer than the rest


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
    def of(cls, status: RunStatus, files: RunFiles, holder: Holder, now_s: float) -> "Activity":
        state, started = status.state, status.state.started
        if started is None or started.time < holder.since:  # its workers are starting
            return cls([])
        jobs = _Jobs(started, _since_start(files))
        retired = {each.device for each in state.retired}
        gpus = [
            GpuActivity(gpu, "retired") if gpu in retired else jobs.activity(gpu, now_s)
            for gpu in sorted(jobs.latest, key=lambda gpu: (gpu.node, gpu.number))
        ]
        if not (jobs.shapes_s or jobs.spans_s):
            return cls(gpus)
        gpu_count = max(1, len(jobs.latest.keys() - retired))
        shape_s, span_s = (
            mean(times_s[-_RECENT_JOBS:] or [0]) / gpu_count
            for times_s in (jobs.shapes_s, jobs.spans_s)
        )
        again = state.outdated.union(row.shape for row in status.quick_rows)
        spans = _open_spans(state, jobs.spans)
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


class _Jobs:
    """Those of one run. A job lasts until its GPU takes another."""

    def __init__(self, started: Started, records: list[Record]) -> None:
        self.spans = {span.shape: Sizes.of_runs(span.sizes) for span in started.spans}
        self.latest: dict[Device, Taken] = {}
        self.shapes_s: list[float] = []
        self.spans_s: list[float] = []
        self._in_hand: dict[Shape, Taken] = {}
        for record in records:
            if isinstance(record, Taken) and record.device:
                if (last := self.latest.get(record.device)) and last.shape != record.shape:
                    times_s = self.spans_s if last.shape in self.spans else self.shapes_s
                    times_s.append(record.time_s - last.time_s)
                self.latest[record.device] = self._in_hand[record.shape] = record
            elif isinstance(record, Tuned | Failed | SpanFinished):
                self._in_hand.pop(record.shape, None)

    def activity(self, gpu: Device, now_s: float) -> GpuActivity:
        taken = self.latest[gpu]
        if self._in_hand.get(shape := taken.shape) is not taken:
            return GpuActivity(gpu, "between shapes")
        doing = f"tuning {shape}"
        if shape in self.spans:
            doing = f"covering {self.spans[shape]} of {layer_text(shape)}"
        return GpuActivity(gpu, doing, shape, max(0.0, now_s - taken.time_s))


def _open_spans(state: State, spans: dict[Shape, Sizes]) -> list[Sizes]:
    """What is left of each that has not ended."""
    found = []
    for shape, left in spans.items():
        for _, served in state.ranges(shape.with_m(1), Sizes(), only_current=True):
            left -= served
        if left and shape not in state.failures:
            found.append(left)
    return found


def _since_start(files: RunFiles) -> list[Record]:
    with suppress(NewerFormatError):  # the run is an earlier release's, which names no GPUs
        latest_first = filter(None, map(decode, reversed(files.journal.read_bytes().splitlines())))
        return list(takewhile(lambda record: not isinstance(record, Started), latest_first))[::-1]
    return []


def _text(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
