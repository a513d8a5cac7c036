"""Hands out jobs, and carries out what the policy decides. It knows workers only by their events.

backlog ─▶ idle GPU ─▶ worker ─▶ result ─▶ journal
              ▲          └─▶ death ─▶ policy ─▶ actions: quarantine, retire, restart
              └── controls, retrials, replays, rechecks ◀─┘
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from gemmtune.errors import UnusableDeviceError
from gemmtune.fleet.protocol import Event, Fleet, Joined, Left
from gemmtune.gemm import Device, Shape
from gemmtune.ipc.messages import (
    Death,
    LowerBoundsFound,
    Order,
    Postponed,
    Proceed,
    Quarantine,
    Quit,
    Ready,
    Report,
    Survived,
    Tune,
)
from gemmtune.journal.lock import timestamp
from gemmtune.journal.records import (
    Covered,
    DefaultChecked,
    Failed,
    Launched,
    LaunchFinished,
    Launching,
    Quarantined,
    Record,
    Rejected,
    Retired,
    Screened,
    Tuned,
)
from gemmtune.journal.store import Journal, describe_difference
from gemmtune.plural import counted
from gemmtune.supervisor.faults import fault_history as told
from gemmtune.supervisor.faults.assignment import has_work
from gemmtune.supervisor.faults.fault_history import Action, FaultHistory, Gpu, PolicyEvent
from gemmtune.supervisor.faults.policy import decide
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.scheduling.backlog import Backlog
from gemmtune.supervisor.scheduling.plan import Plan


class Coordinator:
    """The devices' workers must have been started, and the journal must have its identity."""

    def __init__(
        self,
        fleet: Fleet,
        devices: Sequence[Device],
        journal: Journal,
        plan: Plan,
        listener: Listener,
    ) -> None:
        self._fleet, self._journal, self._state = fleet, journal, journal.state
        self._plan, self._listener = plan, listener
        self._backlog = Backlog(journal, plan, listener)
        self.history = FaultHistory(self._state, {device: Gpu(device) for device in devices})
        self._ready: set[Device] = set()
        self._idle: dict[Device, None] = {}  # the longest waiting first
        self._shapes: dict[Device, Shape] = {}  # kept after a fault, so that times still compare
        self._orders: list[tuple[Device, Order]] = []
        self._quarantine = Quarantine()  # as the workers know it
        self._faults = 0

    @property
    def has_all_rows(self) -> bool:
        return self._backlog.has_all_rows and not has_work(self.history)

    @property
    def is_done(self) -> bool:
        return not (self._backlog or self._backlog.spans.open) and not has_work(self.history)

    def begin(self) -> None:
        self._tell(told.Resumed(timestamp()))
        self._draw_conclusions()
        self._backlog.reopen()
        self._listener.begun(len(self._plan.shapes), len(self._backlog))
        if suspects := self._backlog.crash_suspects:
            self._listener.notice(
                f"The machine went down with {counted(len(suspects), 'shape')} in hand. Each now "
                "runs alone, every launch written to disk first, so that another crash names its "
                "kernel."
            )

    def handle(self, events: Sequence[Event]) -> None:
        with self._journal.batch():
            for device, event in events:
                self._on_event(device, event)
            self._backlog.checkpoint_overdue()
            self._hand_out_jobs()
        # Only now, since a launch may take the machine down, and the journal must know of it.
        orders, self._orders = self._orders, []
        for device, order in orders:
            self._fleet.send(device, order)
        self._listener.progressed(len(self._backlog), self._faults)
        if (spans := self._backlog.spans).total_sizes:
            self._listener.covering(spans.total_sizes, spans.open_sizes)

    def checkpoint(self) -> None:
        with self._journal.batch():
            self._backlog.checkpoint()

    def _on_event(self, device: Device, event: Report | Death | Joined | Left) -> None:
        gpu = self.history.gpus.get(device, Gpu(device))
        match event:
            case Joined():
                self._carry_out(replace(gpu, is_present=True))
            case Left():
                self._forget_worker(gpu)
                self._tell(told.Lost(device, event.reason))
                self._draw_conclusions()
            case Death():
                was_ready = device in self._ready
                self._forget_worker(gpu)
                self._tell(told.Died(device, event, was_ready, timestamp()))
                self._draw_conclusions()
            case Ready():
                self._on_ready(gpu, event)
            case _ if not gpu.is_retired:
                self._on_report(gpu, event)

    def _on_ready(self, gpu: Gpu, ready: Ready) -> None:
        assert self._state.identity is not None
        if difference := describe_difference(self._state.identity, ready.identity):
            raise UnusableDeviceError(f"the library changed during the run ({difference})")
        self._orders.append((gpu.device, Quit() if gpu.is_retired else self._quarantine))
        if not gpu.is_retired:
            self._ready.add(gpu.device)
            self._idle[gpu.device] = None

    def _on_report(self, gpu: Gpu, report: Report) -> None:
        match report:
            case Screened():
                self._backlog.note_looks(report)
            case LowerBoundsFound():
                self._backlog.note_lower_bounds(report)
            case Launched() | Covered() | DefaultChecked():
                self._journal.append(report)
            case Launching() | LaunchFinished():
                self._journal.append(report)
                self._orders.append((gpu.device, Proceed()))
            case Rejected():
                self._carry_out(report)
                self._draw_conclusions()
            case Tuned() | Failed() | Survived() | Postponed():
                self._idle[gpu.device] = None
                self._tell(told.JobEnded(gpu.device, report))
                if isinstance(gpu.job, Tune) and not isinstance(report, Postponed):
                    self._shapes.pop(gpu.device, None)
                    self._backlog.finish(gpu.job, report)
                else:
                    self._draw_conclusions()

    def _tell(self, event: PolicyEvent) -> bool:
        actions = decide(self.history, event)
        for action in actions:
            self._carry_out(action)
        return bool(actions)

    def _draw_conclusions(self) -> None:
        while self._tell(told.Changed()):
            pass
        state, before = self._state, self._quarantine
        self._quarantine = Quarantine(
            {entry.id: entry.from_flops for entry in state.quarantine.values()},
            frozenset(each.id for each in state.rejections()),
        )
        if self._quarantine != before:
            self._orders += ((device, self._quarantine) for device in self._ready)
        self._backlog.follow_journal()

    def _carry_out(self, action: Action) -> None:
        self.history.apply(action)
        match action:
            case told.Assign(device, job):
                del self._idle[device]
                self._orders.append((device, job))
            case told.RestartWorker(device, delay_s) if self.history.gpus[device].is_active:
                self._fleet.start(device, delay_s)
            case told.MoveShape(device, first):
                self._move_shape(device, first)
            case told.KeepTorchOnHost(shape):
                self._backlog.keep_torch_on_host(shape)
            case told.Say(text):
                self._listener.notice(text)
            case told.Stop(text):
                raise UnusableDeviceError(text)
            case Failed():
                self._backlog.fail(action)
            case _ if isinstance(action, Record):
                self._record(action)

    def _record(self, record: Record) -> None:
        if isinstance(record, Quarantined):
            self._faults += record.id not in self._state.quarantine
        self._journal.append(record)
        if isinstance(record, Rejected):
            what = f"solution {record.solution.index} for {record.shape}"
            self._listener.notice(f"Rejected {what}: {record.reason}.")
        elif isinstance(record, Retired):
            self._listener.notice(f"Retired {record.device}: {record.reason}.")
            self._move_shape(record.device, first=True)
            if record.device in self._ready:
                self._forget_worker(self.history.gpus[record.device])
                self._orders.append((record.device, Quit()))

    def _move_shape(self, device: Device, first: bool) -> None:
        if (shape := self._shapes.pop(device, None)) and shape in self._backlog:
            self._backlog.checkpoint(shape)
            self._backlog.put_back(shape, first)

    def _forget_worker(self, gpu: Gpu) -> None:
        self._ready.discard(gpu.device)
        self._idle.pop(gpu.device, None)
        self._orders = [each for each in self._orders if each[0] != gpu.device]
        if isinstance(gpu.job, Tune):
            self._backlog.checkpoint(gpu.job.shape)
            if gpu.job.announce_launches and self._state.crashes.is_launch_announced:
                self._journal.append(LaunchFinished())

    def _hand_out_jobs(self) -> None:
        crash_suspects = self._backlog.crash_suspects if self._idle else []
        # Most suspects are cleared, and the rows that they withdrew then come back by themselves.
        may_retune = cache(lambda: not has_work(self.history))
        for device in list(self._idle):
            # The journal follows one announced launch at a time, so those exclude every node.
            jobs = (
                [gpu.job for gpu in self.history.gpus.values() if gpu.job] if crash_suspects else []
            )
            if any(isinstance(job, Tune) and job.announce_launches for job in jobs):
                return
            if self._tell(told.Idle(device)) or jobs:
                continue
            if shape := next(iter(crash_suspects), None) or self._next_shape(device, may_retune):
                self._carry_out(told.Assign(device, self._backlog.job(shape, device)))

    def _next_shape(self, device: Device, may_retune: Callable[[], bool]) -> Shape | None:
        if self._shapes.get(device) not in self._backlog:
            self._shapes.pop(device, None)
            should_leave = partial(self.history.should_leave, device)
            if shape := self._backlog.take(should_leave, may_retune):
                self._shapes[device] = shape
        return self._shapes.get(device)
