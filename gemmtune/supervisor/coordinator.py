"""Hands out jobs and acts on what comes back. It knows workers only by their events.

backlog ─▶ slot ─▶ worker ─▶ result ─▶ journal
   ▲                 └─▶ death ─▶ verdict ─┬─▶ quarantine ─▶ every worker, earlier winners
   └───────────────────────────────────────┴─▶ fresh worker: control ▸ trial ▸ the shape again
"""

from collections.abc import Sequence

from gemmtune.errors import UnusableDeviceError
from gemmtune.gemm import Device
from gemmtune.journal.store import Journal, describe_difference
from gemmtune.outcomes import Failed, Launching, Rejected, Screened, Tuned
from gemmtune.supervisor.backlog import Backlog
from gemmtune.supervisor.blame import Blame
from gemmtune.supervisor.controls import Controls
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.plan import Plan
from gemmtune.supervisor.pool import Event, Workers
from gemmtune.supervisor.slot import Slot
from gemmtune.supervisor.verdict import Death, is_nobodys_fault
from gemmtune.worker.messages import (
    Cause,
    Control,
    Job,
    Passed,
    Postponed,
    Proceed,
    Ready,
    Report,
    Trial,
    Tried,
    Tune,
)

RESTART_DELAYS_S = (0, 1, 4, 10)  # by failed starts in a row; a reset takes a GPU some seconds


class Coordinator:
    """The devices' workers must have been started, and the journal must have its identity."""

    def __init__(
        self,
        workers: Workers,
        devices: Sequence[Device],
        journal: Journal,
        plan: Plan,
        listener: Listener,
    ) -> None:
        self._workers, self._state, self._listener = workers, journal.state, listener
        self._journal = journal
        self._slots = {device: Slot(device) for device in devices}
        self._backlog = Backlog(journal, plan, listener)
        self._blame = Blame(journal, self._backlog, self._slots.values(), listener)
        self._controls = Controls()
        for row in self._state.rows():
            self._controls.add(row.shape, row.solution)
        self._bans, self._quarantined = self._blame.bans(), set(self._state.quarantine)
        self._backlog.reopen(self._bans.banned)
        listener.begun(len(plan.shapes), len(self._backlog))
        if suspects := self._backlog.crash_suspects:
            listener.notice(
                f"The machine went down with {len(suspects)} shapes in hand. They now run one at a "
                "time, each launch written to disk first, so that another crash names its kernel."
            )

    @property
    def is_covered(self) -> bool:
        return self._backlog.is_covered and not self._blame.docket

    @property
    def is_done(self) -> bool:
        return not self._backlog and not self._blame.docket

    def handle(self, events: list[Event]) -> None:
        for device, event in events:
            if isinstance(event, Death):
                self._on_death(self._slots[device], event)
            else:
                self._on_report(self._slots[device], event)
            if not isinstance(event, Screened):
                self._spread_bans()
        self._backlog.checkpoint_overdue()
        for slot in self._slots.values():
            if slot.is_ready and slot.job is None and (job := self._next_job(slot)):
                slot.job, slot.banned_during_job = job, self._bans.banned
                self._workers.send(slot.device, job)
        self._listener.progressed(len(self._backlog), self._blame.faults)

    def checkpoint(self) -> None:
        self._backlog.checkpoint()

    def _next_job(self, slot: Slot) -> Job | None:
        docket = self._blame.docket
        crash_suspects = self._backlog.crash_suspects
        is_careful = docket or crash_suspects
        jobs = [other.job for other in self._slots.values() if other.job] if is_careful else []
        if any(
            docket.is_alone(job) or (isinstance(job, Tune) and job.announce_launches)
            for job in jobs
        ):
            return None
        if slot.needs_control:
            doubtful = self._bans.banned | self._bans.known_wrong
            if control := self._controls.choose(slot.failed_controls, doubtful):
                return control
        if suspect := docket.next_for(None):
            return None if jobs else suspect
        if trial := docket.next_for(slot.device):
            return trial
        if crash_suspects:
            return None if jobs else self._backlog.job(crash_suspects[0])
        if slot.shape not in self._backlog:
            slot.shape = self._backlog.take()
        return self._backlog.job(slot.shape) if slot.shape else None

    def _spread_bans(self) -> None:
        # A conviction at a trial leaves the bans as they were, yet withdraws rows.
        bans, quarantined = self._blame.bans(), set(self._state.quarantine)
        if (bans, quarantined) == (self._bans, self._quarantined):
            return
        self._bans, self._quarantined = bans, quarantined
        for slot in self._slots.values():
            if slot.is_ready:
                slot.banned_during_job |= bans.banned
                self._workers.send(slot.device, bans)
        self._backlog.reopen(bans.banned)

    def _on_report(self, slot: Slot, report: Report) -> None:
        if isinstance(report, Passed | Tuned):
            slot.has_passed = True
            self._controls.add(report.shape, report.solution)
        match report:
            case Ready():
                self._on_ready(slot, report)
            case Screened():
                self._backlog.note_looks(report)
            case Launching():
                self._journal.append(report)
                self._workers.send(slot.device, Proceed())
            case Rejected():
                self._blame.reject(report)
            case Tuned() | Failed() | Tried() | Postponed():
                job, slot.job, slot.failed_starts = slot.job, None, 0
                assert job is not None
                self._on_job_end(slot, job, report)

    def _on_ready(self, slot: Slot, ready: Ready) -> None:
        assert self._state.identity is not None
        if difference := describe_difference(self._state.identity, ready.identity):
            raise UnusableDeviceError(f"the library changed during the run ({difference})")
        slot.is_ready = True
        self._workers.send(slot.device, self._bans)

    def _on_job_end(self, slot: Slot, job: Job, report: Tuned | Failed | Tried | Postponed) -> None:
        self._blame.docket.close(job)
        if isinstance(job, Control):
            slot.needs_control = False
            if isinstance(report, Tried):
                self._blame.on_control_passed(slot)
        elif isinstance(report, Tried):
            assert isinstance(job, Trial)
            self._blame.on_trial_survived(slot, job, report)
            self._backlog.reopen(self._bans.banned, [job.shape])
        elif isinstance(report, Tuned):
            if slot.shape == report.shape:
                slot.shape = None
            self._backlog.record(report)
            # Its winner may have been quarantined while the result was on its way.
            self._backlog.reopen(self._bans.banned, [report.shape])
        elif isinstance(report, Failed):
            if slot.shape == report.shape:
                slot.shape = None
            self._backlog.fail(report.shape, report.reason, slot.banned_during_job)
            if slot.banned_during_job:
                self._backlog.reopen(self._bans.banned, [report.shape])
        else:
            self._backlog.charge_retry(job.shape, f"out of memory: {report.reason}")
            if slot.shape == job.shape:
                slot.shape = None  # later, or on another GPU, there may be room
                self._backlog.put_back(job.shape, first=False)

    def _on_death(self, slot: Slot, death: Death) -> None:
        job, was_ready = slot.job, slot.is_ready
        slot.job, slot.is_ready = None, False
        slot.needs_control |= was_ready
        self._blame.on_death(slot, job, death)
        # Every reset takes the idle workers with it, which says nothing about their GPUs.
        is_bystander = was_ready and job is None and death.cause is Cause.RESET
        if (job is None or isinstance(job, Control)) and is_nobodys_fault(death):
            slot.failed_starts += not is_bystander
        if not slot.is_retired and slot.failed_starts == len(RESTART_DELAYS_S):
            self._blame.retire(slot, f"its workers keep dying before any work ({death})")
        if not slot.is_retired:
            self._workers.start(slot.device, RESTART_DELAYS_S[slot.failed_starts])
