"""Runs one child process, with its pipes, its log and its deadline, and tells how it ended."""

import os
import pickle
import queue
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import multiprocess
import multiprocess.heap
import multiprocess.process
import multiprocess.resource_tracker

from gemmtune.fleet.processes.child_log import ChildLog
from gemmtune.fleet.processes.evidence import cause_of_exit, find_fault, signal_name
from gemmtune.ipc.in_flight import LOAD_DEADLINE_S, SIZE_BYTES, InFlight
from gemmtune.ipc.messages import Death, ExitReport, Order, Report, Settings
from gemmtune.journal.codes import Cause, Phase
from gemmtune.machine.proc import is_stopped
from gemmtune.worker.main import Role, run_child

REAP_DEADLINE_S = 30.0
# After a fault line the runtime normally aborts by itself, and its signal is evidence too.
_ABORT_GRACE_S, _DUMP_GRACE_S = 1.0, 120.0
_STOPPED_DEADLINE_S = 10.0
_LONGEST_TICK_S = 1.0  # a longer one means that the supervisor itself was stopped

_CONTEXT = multiprocess.get_context("spawn")


class Child:
    """This is the supervisor's handle on one spawned process, which starts when this is made."""

    def __init__(self, role: Role, settings: Settings, log: Path) -> None:
        self.log = log
        self._grace_s = _DUMP_GRACE_S if settings.core_dumps else _ABORT_GRACE_S

        self._log = ChildLog(log)
        memory = _shared_memory()
        self._in_flight = InFlight(memory)
        self._in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
        their_orders, orders = _CONTEXT.Pipe(duplex=False)
        self._reports, their_reports = _CONTEXT.Pipe(duplex=False)
        arguments = (role, their_orders, their_reports, memory, settings, log, os.getpid())
        self._process = _CONTEXT.Process(target=run_child, args=arguments, daemon=True)
        self._start_deaf_to_interrupts()
        their_orders.close()
        their_reports.close()

        # A worker that hangs or is stopped must not block the supervisor's writes.
        self._outbox: queue.SimpleQueue[Order | None] = queue.SimpleQueue()
        threading.Thread(target=_deliver, args=(self._outbox, orders), daemon=True).start()

        self._exit_report: ExitReport | None = None
        self._fault: Death | None = None
        self._killed_for: Death | None = None
        self._killed_at = self._ending_since = float("inf")
        self._step, self._ticked_at = 0, time.monotonic()
        self._running_s = self._stopped_s = 0.0

    @property
    def waitables(self) -> list[Any]:
        """Returns the objects that become ready when the child reports or ends."""
        return [self._process.sentinel] + ([] if self._reports.closed else [self._reports])

    @property
    def is_loading(self) -> bool:
        return self._in_flight.phase is Phase.LOAD and self._process.exitcode is None

    def send(self, order: Order) -> None:
        self._outbox.put(order)

    def reports(self) -> Iterator[Report]:
        """Yields the reports that have arrived. An exit report is kept back for `death`."""
        while not self._reports.closed and self._reports.poll():
            try:
                report = pickle.loads(self._reports.recv_bytes())
            except (EOFError, OSError):
                self._reports.close()
                self._ending_since = min(self._ending_since, time.monotonic())
                return
            if isinstance(report, ExitReport):
                self._exit_report = report
            else:
                yield report

    def has_ended(self) -> bool:
        """Says whether the child has ended, and kills it if it has missed a deadline.

        Once this is true, take the last reports and then ask for the death.
        """
        if self._process.exitcode is not None:
            return True
        now = time.monotonic()
        if self._killed_for is None:
            self._read_log()
            if now - self._ending_since > self._grace_s:
                self.kill(Death(Cause.EXIT))
            else:
                self._watch_deadline(now)
        return now - self._killed_at > REAP_DEADLINE_S

    def kill(self, reason: Death) -> None:
        """Kills the child. `reason` becomes its death unless there is better evidence."""
        self._killed_for, self._killed_at = reason, time.monotonic()
        self._process.kill()

    def death(self) -> Death:
        """Returns how the child ended, and what it had in flight."""
        self._read_log()
        exit_code, report = self._process.exitcode, self._exit_report
        position = self._in_flight.position()
        if self._in_flight.is_asking_for_default and not self._fault:
            # The GPU reported no fault, so the heuristic failed, and not the solution in flight.
            position = position._replace(phase=Phase.LOAD, solution=None)
        return replace(
            self._weigh_evidence(exit_code),
            **position._asdict(),
            signal=signal_name(exit_code),
            bad_output=report.bad_output if report else None,
            unreaped=exit_code is None,
        )

    def close(self, wait_s: float = 0) -> None:
        """Waits up to `wait_s` for the child, kills its process group, and frees its pipes."""
        self._outbox.put(None)
        self._reports.close()
        self._process.join(wait_s)
        # It leads a process group, which holds whatever it started, such as aiter's compilers.
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        if self._process.exitcode is None:
            # Stuck in the driver. Left in this set, it would block the interpreter's exit.
            multiprocess.process._children.discard(self._process)
        else:
            self._process.close()
        self._log.close()

    def _start_deaf_to_interrupts(self) -> None:
        """Starts the child with SIGINT blocked.

        Until it has its own session, Ctrl-C would reach the child and print a traceback.
        """
        multiprocess.resource_tracker.ensure_running()  # which unblocks signals when it starts
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _weigh_evidence(self, exit_code: int | None) -> Death:
        """Returns the death by the best evidence.

        A fault in the log comes first, then the child's own report, our reason for killing it, and
        last its exit status.
        """
        if self._fault:
            return self._fault
        if report := self._exit_report:
            stated = Death(report.cause or Cause.EXIT, report.text)
            return stated if report.cause else find_fault(report.text) or stated
        if self._killed_for and exit_code in (None, -signal.SIGKILL):
            return self._killed_for
        assert exit_code is not None
        # What follows "Fatal Python error" is our own stack, not the runtime's words.
        said = self._log.tail.partition("Fatal Python error")[0].strip().splitlines()[-1:]
        ending = signal_name(exit_code) or f"exit status {exit_code}"
        said = [line for line in said if not line.startswith("worker ")]
        return Death(cause_of_exit(exit_code), "; ".join([ending, *said]))

    def _watch_deadline(self, now: float) -> None:
        """Kills a child that has run, or been stopped, for too long in one step."""
        tick_s, self._ticked_at = min(now - self._ticked_at, _LONGEST_TICK_S), now
        step, deadline_s = self._in_flight.step_and_deadline()
        if step != self._step:
            self._step, self._running_s, self._stopped_s = step, 0.0, 0.0
        elif is_stopped(self._process.pid):
            self._stopped_s += tick_s
            if self._stopped_s > min(deadline_s, _STOPPED_DEADLINE_S):
                self.kill(Death(Cause.OUTSIDE, "the worker was stopped"))
        else:
            self._running_s += tick_s
            if self._running_s > deadline_s:
                self.kill(Death(Cause.DEADLINE, f"no answer within {deadline_s:.3g} s"))

    def _read_log(self) -> None:
        if fault := find_fault(self._log.read_news()):
            self._fault = fault
            self._ending_since = min(self._ending_since, time.monotonic())


def _shared_memory() -> Any:
    """Returns the memory in which a child says what it has in flight."""
    try:
        return _CONTEXT.RawArray("B", SIZE_BYTES)
    except OSError:
        # Some containers have no /dev/shm to write to. This makes it map a temporary file.
        multiprocess.heap.Arena._dir_candidates = []
        return _CONTEXT.RawArray("B", SIZE_BYTES)


def _deliver(outbox: "queue.SimpleQueue[Order | None]", orders: Any) -> None:
    """Writes each queued order to the child's pipe, until None comes or the pipe breaks."""
    with orders, suppress(OSError):
        while (order := outbox.get()) is not None:
            orders.send_bytes(pickle.dumps(order))
