"""Carries out verdicts: quarantines, trials, incidents, retries and retirements."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from gemmtune.errors import UnusableDeviceError
from gemmtune.gemm import Shape, kernel_id
from gemmtune.ipc.messages import Control, Death, Job, Quarantine, Trial, Tried
from gemmtune.journal.lock import timestamp
from gemmtune.journal.records import (
    Cause,
    Failed,
    Phase,
    Quarantined,
    Recurrence,
    Rejected,
    Released,
    Retired,
)
from gemmtune.journal.store import Journal
from gemmtune.supervisor.faults.trial_queue import TrialQueue
from gemmtune.supervisor.faults.verdict import (
    CONVICTING,
    History,
    Verdict,
    is_nobodys_fault,
    verdict,
)
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.scheduling.backlog import Backlog
from gemmtune.supervisor.slot import Slot

MAX_FAULTS_IN_A_ROW = 20
HOPELESS_SHAPES = 3


class Blame:
    def __init__(
        self, journal: Journal, backlog: Backlog, slots: Collection[Slot], listener: Listener
    ) -> None:
        self._journal, self._state = journal, journal.state
        self._backlog, self._slots, self._listener = backlog, slots, listener
        self.trials = TrialQueue()
        self.faults = 0
        self._suspected: set[str] = set()
        self._released: set[str] = set()
        self._known_wrong = {
            kernel_id(rejection.solution.kernel)
            for by_index in self._state.rejected.values()
            for rejection in by_index.values()
        }
        self._incident_shapes: list[Shape] = []
        self._faults_in_a_row: Counter[Shape] = Counter()
        self._hopeless_shapes = 0

    def resume(self) -> None:
        """Takes up what the journal's earlier runs left open."""
        for entry in self._state.quarantine.values():
            self._schedule_rerun(next(iter(self._slots)), entry)
        if culprit := self._state.crashes.culprit:
            death = Death(
                Cause.MACHINE_DOWN,
                phase=Phase.LAUNCH,
                solution=culprit.solution,
                setup=culprit.setup,
            )
            accuser = Slot(culprit.device)
            self._quarantine(accuser, _entry(accuser, culprit.shape, death))

    @property
    def quarantine(self) -> Quarantine:
        """With the kernels that await a trial."""
        kernels = frozenset(self._state.quarantine).union(self.trials.kernels)
        return Quarantine(kernels, frozenset(self._known_wrong))

    def on_death(self, slot: Slot, job: Job | None, death: Death) -> None:
        has_suspect = job is not None and not is_nobodys_fault(death)
        is_rerun = isinstance(job, Trial) and job.is_rerun
        self.faults += has_suspect and not is_rerun
        slot.failed_controls += has_suspect and isinstance(job, Control)
        history = self._history(slot, job, death)
        decision = verdict(death, history)
        self.trials.close(job)
        if decision is Verdict.RETIRE:
            self.retire(
                slot, f"controls keep failing ({death})" if history.control_failures else str(death)
            )
        elif isinstance(job, Trial) and is_rerun:
            self._label(job, death, decision)
        elif decision is Verdict.DOUBT_GPU:
            if job and death.cause in CONVICTING:
                slot.deferred.append(_entry(slot, job.shape, death))
        elif isinstance(job, Trial) and _hunt_has_stalled(job, death):
            self.reject(Rejected(job.shape, slot.device, job.solution, death.message))
        elif job and not isinstance(job, Control):
            self._backlog.checkpoint(job.shape)
            self._carry_out(decision, slot, job.shape, death, history)

    def on_control_passed(self, slot: Slot) -> None:
        """The GPU is sound, so the controls that faulted before did so by themselves."""
        for entry in slot.deferred:
            self._quarantine(slot, entry)
        slot.failed_controls, slot.deferred = 0, []

    def on_trial_survived(self, slot: Slot, trial: Trial, result: Tried) -> None:
        if result.flaw:
            self._known_wrong.add(kernel_id(trial.solution.kernel))
            self.reject(Rejected(trial.shape, slot.device, trial.solution, result.flaw))
        elif trial.flaw is not None and not self._followed_a_spoiler(trial):
            reason = f"{trial.flaw}, though it was right in a fresh worker"
            self.reject(Rejected(trial.shape, slot.device, trial.solution, reason))

    def reject(self, rejection: Rejected) -> None:
        self._journal.append(rejection)
        self._listener.notice(
            f"Rejected solution {rejection.solution.index} for {rejection.shape}: "
            f"{rejection.reason}."
        )

    def retire(self, slot: Slot, reason: str) -> None:
        slot.is_retired = True
        self.trials.drop_device(slot.device)
        if slot.shape:
            self._backlog.put_back(slot.shape, first=True)
            slot.shape = None
        self._journal.append(Retired(slot.device, reason))
        # From the journal, since it may have accused them before the run was resumed.
        accused = [
            entry.id
            for entry in self._state.quarantine.values()
            if entry.device == slot.device and not entry.remembered
        ]
        others = [other for other in self._slots if not other.is_retired]
        if not others:
            advice = f" It accused {', '.join(accused)}: "
            advice += "see `gemmtune quarantine --help` to release them."
            raise UnusableDeviceError(
                f"no usable GPU is left: {slot.device}: {reason}. "
                f"Nothing is lost, and the same command resumes.{advice if accused else ''}"
            )
        # Once only: a kernel that wrecks each GPU it meets must not get a third.
        released = [kernel for kernel in accused if kernel not in self._released]
        for kernel in released:
            self._journal.append(Released(kernel, f"accused by {slot.device}, which was retired"))
        self._released.update(released)
        retrial = f", and {len(released)} that it accused will be tried again" if released else ""
        self._listener.notice(f"Retired {slot.device}: {reason}. Its work moves on{retrial}.")

    def _followed_a_spoiler(self, trial: Trial) -> bool:
        """Another worker caught it first, so this trial's hunt was not allowed to run it."""
        return any(
            entry.cause is Cause.SPOILS and entry.solution.index in trial.predecessors
            for entry in self._state.quarantine.values()
        )

    def _history(self, slot: Slot, job: Job | None, death: Death) -> History:
        kernel = kernel_id(death.solution.kernel) if death.solution else None
        # A worker that ran a kernel before hearing of its trial has not tested it afresh.
        ran_unaware = not isinstance(job, Trial) and kernel in self.trials.kernels
        return History(
            control_failures=slot.failed_controls if isinstance(job, Control) else 0,
            alone=self.trials.is_alone(job),
            repeated=kernel in self._suspected and not ran_unaware,
        )

    def _carry_out(
        self, decision: Verdict, slot: Slot, shape: Shape, death: Death, history: History
    ) -> None:
        solution = death.solution
        if decision is Verdict.RETRY or solution is None:
            self._listener.notice(
                f"Lost the worker on {slot.device} ({death}). No solution is blamed."
            )
            self._charge_retry(shape, death)
        elif decision is Verdict.QUARANTINE:
            if history.alone:  # the incident is explained, so its bystanders pay nothing
                self._backlog.refund(self._incident_shapes)
                self._incident_shapes = []
            self._quarantine(slot, _entry(slot, shape, death))
            self._count_fault_in_a_row(shape, death)
        elif decision is Verdict.INCIDENT:
            if not self.trials.next_for(None):
                self._listener.notice(f"Incident ({death}). Each suspect will run alone.")
            if kernel_id(solution.kernel) not in self.quarantine.kernels:
                self.trials.add(Trial(shape, solution, setup=death.setup), None)
            self._charge_retry(shape, death)
        elif death.cause is Cause.WRONG:
            trial = Trial(shape, solution, death.message, death.predecessors, death.setup)
            self.trials.add(trial, slot.device)
        elif kernel_id(solution.kernel) not in self.quarantine.kernels:
            self._listener.notice(
                f"Solution {solution.index} at {shape} gets a second try ({death})."
            )
            self._suspected.add(kernel_id(solution.kernel))
            self.trials.add(Trial(shape, solution, setup=death.setup), slot.device)

    def _charge_retry(self, shape: Shape, death: Death) -> None:
        if death.cause is Cause.RESET or death.together:
            self._incident_shapes.append(shape)
        if death.phase is Phase.REFERENCE:
            self._backlog.torch_on_host.add(shape)
        self._backlog.charge_retry(shape, str(death))

    def _quarantine(self, slot: Slot, entry: Quarantined) -> None:
        if entry.id in self._state.quarantine:
            return
        self._journal.append(entry)
        self._schedule_rerun(slot, entry)
        self._listener.notice(
            f"Quarantined {entry.id}: {entry.cause} on {slot.device} at {entry.shape}, "
            f"solution {entry.solution.index}, kernel {entry.solution.kernel}"
        )

    def _schedule_rerun(self, slot: Slot, entry: Quarantined) -> None:
        # A label is not worth a second crash of the machine, and would bring one at every resume.
        is_dangerous = entry.id in self._state.crashes.fatal_reruns
        if entry.recurrence is None and not entry.remembered and not is_dangerous:
            rerun = Trial(entry.shape, entry.solution, setup=entry.setup, is_rerun=True)
            self.trials.add(rerun, slot.device)

    def _label(self, rerun: Trial, death: Death, decision: Verdict) -> None:
        """It stays in quarantine either way. A rerun that was cut short leaves no label."""
        entry = self._state.quarantine.get(kernel_id(rerun.solution.kernel))
        if entry and death.cause is Cause.RERUN_SURVIVED:
            self._journal.append(replace(entry, recurrence=Recurrence.INTERMITTENT))
        elif entry and decision in (Verdict.QUARANTINE, Verdict.TRIAL):
            self._journal.append(replace(entry, recurrence=Recurrence.REPRODUCED))

    def _count_fault_in_a_row(self, shape: Shape, death: Death) -> None:
        self._faults_in_a_row[shape] = 1 if death.progressed else self._faults_in_a_row[shape] + 1
        if self._faults_in_a_row[shape] != MAX_FAULTS_IN_A_ROW:
            return
        reason = (
            f"{MAX_FAULTS_IN_A_ROW} faults in a row with no solution passing, the last: {death}"
        )
        self._backlog.fail(Failed(shape, reason))
        self._hopeless_shapes += 1
        if self._hopeless_shapes == HOPELESS_SHAPES and not any(s.has_passed for s in self._slots):
            raise UnusableDeviceError(
                f"the first {HOPELESS_SHAPES} shapes each ended after {reason}. "
                "The GPU, its driver or the library is at fault rather than single kernels. Once "
                "that is mended, release the quarantine with "
                "`gemmtune quarantine OUT --release all`."
            )


def _hunt_has_stalled(trial: Trial, death: Death) -> bool:
    """Each further trial must have fewer predecessors to search, which bounds their number."""
    return death.cause is Cause.WRONG and len(death.predecessors) >= len(trial.predecessors)


def _entry(slot: Slot, shape: Shape, death: Death) -> Quarantined:
    assert death.solution is not None
    evidence = death.cause, death.phase, death.signal, death.message
    # The other causes convict only when they have happened twice.
    is_first_time = death.cause in CONVICTING - {Cause.SPOILS}
    recurrence = None if is_first_time else Recurrence.REPRODUCED
    return Quarantined(
        shape, slot.device, death.solution, *evidence, timestamp(), death.setup, recurrence
    )
