"""Hands out jobs and acts on what comes back. It knows workers only by their events.

backlog ─▶ slot ─▶ worker ─▶ result ─▶ journal
   ▲                 └─▶ death ─▶ verdict ─┬─▶ quarantine ─▶ every worker, earlier winners
   └───────────────────────────────────────┴─▶ fresh worker: control ▸ trial ▸ the shape again
"""

from collections.abc import Sequence
from itertools import cycle

from gemmtune.errors import UnusableDeviceError
from gemmtune.fleet.protocol import Event, Fleet, Joined, Left
from gemmtune.gemm import Device, Shape
from gemmtune.ipc.messages import (
    Control,
    Death,
    Job,
    Order,
    Passed,
    Postponed,
    Proceed,
    Quarantine,
    Ready,
    Report,
    Surveyed,
    Trial,
    Tried,
    Tune,
)
from gemmtune.journal.records import Cause, Failed, Launching, Rejected, Screened, Tuned
from gemmtune.journal.store import Journal, describe_difference
from gemmtune.supervisor.faults.blame import Blame
from gemmtune.supervisor.faults.trial_queue import Controls
from gemmtune.supervisor.faults.verdict import is_nobodys_fault
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.scheduling.backlog import Backlog
from gemmtune.supervisor.scheduling.plan import Plan
from gemmtune.supervisor.slot import Slot

RESTART_DELAYS_S = (0, 1, 4, 10)  # by failed starts in a row; a reset takes a GPU some seconds


class Coordinator:
    """The devices' workers must have been started, and the journal must have its identity."""

    def __init__(
        self,
        workers: Fleet,
        devices: Sequence[Device],
        journal: Journal,
        plan: Plan,
        listener: Listener,
    ) -> None:
        self._workers, self._state, self._listener = workers, journal.state, listener
        self._journal = journal
        self._slots = {device: Slot(device) for device in devices}
        self._absent: dict[Device, Slot] = {}  # they keep their record, should they come back
        self._idle: dict[Slot, None] = {}  # ready and jobless, the longest waiting first
        self._orders: list[tuple[Device, Order]] = []
        self._incident_node: str | None = None  # where suspects run alone
        self._backlog = Backlog(journal, plan, listener)
        self._blame = Blame(journal, self._backlog, self._slots.values(), listener)
        self._controls, self._plan = Controls(), plan
        self._sent, self._recorded = Quarantine(), set[str]()  # as of the last change

    def begin(self) -> None:
        self._blame.resume()
        for row in self._state.rows():
            self._controls.add(row.shape, row.solution)
        self._sent, self._recorded = self._blame.quarantine, set(self._state.quarantine)
        self._backlog.reopen(self._sent.kernels)
        self._listener.begun(len(self._plan.shapes), len(self._backlog))
        if suspects := self._backlog.crash_suspects:
            self._listener.notice(
                f"The machine went down with {len(suspects)} shapes in hand. They now run one at a "
                "time, each launch written to disk first, so that another crash names its kernel."
            )

    @property
    def is_covered(self) -> bool:
        return self._backlog.is_covered and not self._blame.trials

    @property
    def is_done(self) -> bool:
        return not self._backlog and not self._blame.trials

    def handle(self, events: Sequence[Event]) -> None:
        with self._journal.batch():
            for device, event in events:
                self._on_event(device, event)
            self._backlog.checkpoint_overdue()
            self._hand_out_jobs()
        # Only now, since a launch may take the machine down, and the journal must know of it.
        orders, self._orders = self._orders, []
        for device, order in orders:
            self._workers.send(device, order)
        self._listener.progressed(len(self._backlog), self._blame.faults)

    def checkpoint(self) -> None:
        with self._journal.batch():
            self._backlog.checkpoint()

    def _on_event(self, device: Device, event: Report | Death | Joined | Left) -> None:
        if isinstance(event, Joined):
            self._slots[device] = self._absent.pop(device, Slot(device))
        elif isinstance(event, Left):
            self._on_left(self._slots.pop(device), event)
        elif isinstance(event, Death):
            self._on_death(self._slots[device], event)
        else:
            self._on_report(self._slots[device], event)
        if not isinstance(event, Screened | Surveyed | Passed | Tuned):
            self._spread_quarantine()

    def _hand_out_jobs(self) -> None:
        if not self._idle:
            return
        if self._blame.trials:
            self._move_orphaned_trials()
        crash_suspects, paused_node = self._backlog.crash_suspects, self._paused_node()
        for slot in list(self._idle):
            if job := self._next_job(slot, crash_suspects, slot.device.node == paused_node):
                del self._idle[slot]
                slot.job, slot.quarantined_during_job = job, self._sent.kernels
                self._orders.append((slot.device, job))

    def _paused_node(self) -> str | None:
        """A reset reaches one machine only, so one is enough for running suspects alone."""
        if not self._blame.trials.next_for(None):
            return None
        nodes = [slot.device.node for slot in self._slots.values() if not slot.is_retired]
        if self._incident_node not in nodes:
            self._incident_node = nodes[0]
        return self._incident_node

    def _move_orphaned_trials(self) -> None:
        trials, idle = self._blame.trials, cycle(self._idle)
        for device in self._absent:
            while trial := trials.next_for(device):
                trials.close(trial)
                trials.add(trial, next(idle).device)

    def _next_job(self, slot: Slot, crash_suspects: list[Shape], is_paused: bool) -> Job | None:
        trials = self._blame.trials
        # The journal follows one announced launch at a time, so those exclude every node.
        jobs = [
            other.job
            for other in (self._slots.values() if crash_suspects or is_paused else ())
            if other.job and (crash_suspects or other.device.node == slot.device.node)
        ]
        if any(
            trials.is_alone(job) or (isinstance(job, Tune) and job.announce_launches)
            for job in jobs
        ):
            return None
        if slot.needs_control:
            doubtful = self._sent.kernels | self._sent.known_wrong
            if control := self._controls.choose(slot.failed_controls, doubtful):
                return control
        if is_paused:
            return None if jobs else trials.next_for(None)
        if trial := trials.next_for(slot.device):
            return trial
        if crash_suspects:
            return None if jobs else self._backlog.job(crash_suspects[0])
        if slot.shape not in self._backlog:
            slot.shape = self._backlog.take()
        return self._backlog.job(slot.shape) if slot.shape else None

    def _spread_quarantine(self) -> None:
        # A conviction at a trial changes nothing for workers, yet withdraws rows.
        quarantine, recorded = self._blame.quarantine, set(self._state.quarantine)
        if (quarantine, recorded) == (self._sent, self._recorded):
            return
        has_released_one = not self._sent.kernels <= quarantine.kernels
        self._sent, self._recorded = quarantine, recorded
        for slot in self._slots.values():
            if slot.is_ready:
                slot.quarantined_during_job |= quarantine.kernels
                self._orders.append((slot.device, quarantine))
        if has_released_one:
            self._backlog.reopen(quarantine.kernels)
        else:
            self._backlog.reopen_withdrawn(quarantine.kernels)

    def _on_report(self, slot: Slot, report: Report) -> None:
        if isinstance(report, Passed | Tuned):
            slot.has_passed = True
            self._controls.add(report.shape, report.solution)
        match report:
            case Ready():
                self._on_ready(slot, report)
            case Screened():
                self._backlog.note_looks(report)
            case Surveyed():
                self._backlog.note_survey(report)
            case Launching():
                self._journal.append(report)
                self._orders.append((slot.device, Proceed()))
            case Rejected():
                self._blame.reject(report)
            case Tuned() | Failed() | Tried() | Postponed():
                job, slot.job, slot.failed_starts = slot.job, None, 0
                assert job is not None
                self._idle[slot] = None
                self._on_job_end(slot, job, report)

    def _on_ready(self, slot: Slot, ready: Ready) -> None:
        assert self._state.identity is not None
        if difference := describe_difference(self._state.identity, ready.identity):
            raise UnusableDeviceError(f"the library changed during the run ({difference})")
        if not slot.is_retired:
            slot.is_ready, slot.charged, self._idle[slot] = True, None, None
            self._orders.append((slot.device, self._sent))

    def _on_job_end(self, slot: Slot, job: Job, report: Tuned | Failed | Tried | Postponed) -> None:
        self._blame.trials.close(job)
        if isinstance(job, Tune) and isinstance(report, Tuned | Failed) and slot.shape == job.shape:
            slot.shape = None
        if isinstance(job, Control):
            slot.needs_control = False
            if isinstance(report, Tried):
                self._blame.on_control_passed(slot)
        elif isinstance(report, Tried):
            assert isinstance(job, Trial)
            self._blame.on_trial_survived(slot, job, report)
            self._backlog.reopen(self._sent.kernels, [job.shape])
        elif isinstance(report, Tuned):
            self._backlog.record(report)
            # Its winner may have been quarantined while the result was on its way.
            self._backlog.reopen(self._sent.kernels, [report.shape])
        elif isinstance(report, Failed):
            self._backlog.fail(report, slot.quarantined_during_job)
            if slot.quarantined_during_job:
                self._backlog.reopen(self._sent.kernels, [report.shape])
        else:
            self._backlog.charge_retry(job.shape, f"out of memory: {report.reason}")
            if slot.shape == job.shape:
                slot.shape = None  # later, or on another GPU, there may be room
                self._backlog.put_back(job.shape, first=False)

    def _on_death(self, slot: Slot, death: Death) -> None:
        job, was_ready = slot.job, slot.is_ready
        self._forget_worker(slot)
        slot.needs_control |= was_ready
        if isinstance(job, Tune) and death.cause is Cause.OUTSIDE:
            slot.charged = job.shape
        if not self._blame.trials.next_for(None):
            self._incident_node = slot.device.node
        self._blame.on_death(slot, job, death)
        # Every reset takes the idle workers with it, which says nothing about their GPUs.
        is_bystander = was_ready and job is None and death.cause is Cause.RESET
        if (job is None or isinstance(job, Control)) and is_nobodys_fault(death):
            slot.failed_starts += not is_bystander
        if not slot.is_retired and slot.failed_starts == len(RESTART_DELAYS_S):
            self._blame.retire(slot, f"its workers keep dying before any work ({death})")
        if not slot.is_retired:
            self._workers.start(slot.device, RESTART_DELAYS_S[slot.failed_starts])

    def _on_left(self, slot: Slot, left: Left) -> None:
        """No verdict: with the node went all evidence, for or against."""
        job, shape = slot.job, slot.shape
        self._forget_worker(slot)
        slot.shape, self._absent[slot.device] = None, slot
        if slot.charged:  # a pre-emption often kills the worker first
            self._backlog.refund([slot.charged])
            slot.charged = None
        if isinstance(job, Tune | Trial):
            may_run_again = self._backlog.charge_loss(job.shape, left.reason)
            # A quarantined kernel's rerun only labels it, which is not worth a second node.
            if isinstance(job, Trial) and (job.is_rerun or not may_run_again):
                self._blame.trials.close(job)
        if shape and shape in self._backlog:
            self._backlog.checkpoint(shape)
            self._backlog.put_back(shape, first=True)

    def _forget_worker(self, slot: Slot) -> None:
        slot.job, slot.is_ready = None, False
        self._idle.pop(slot, None)
        self._orders = [each for each in self._orders if each[0] != slot.device]
