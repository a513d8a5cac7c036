"""A worker's two private pipes."""

import pickle
import time
from multiprocessing.connection import Connection

from gemmtune.ipc.messages import ExitReport, Order, Quit, Report, WorkerExitError
from gemmtune.journal.codes import Cause
from gemmtune.journal.records import LaunchFinished, Launching
from gemmtune.verdicts import Verdicts

_POLL_INTERVAL_S = 0.002


class Link:
    """A worker's end of its pipes. It keeps the latest verdicts that the supervisor has sent."""

    def __init__(self, orders: Connection, reports: Connection) -> None:
        self._orders, self._reports = orders, reports
        self.verdicts = Verdicts()
        self._next_poll = 0.0

    def send(self, report: Report) -> None:
        self._reports.send_bytes(pickle.dumps(report))

    def next_order(self) -> Order:
        while isinstance(order := self._receive(), Verdicts):
            self.verdicts = order
        return order

    def announce(self, record: Launching | LaunchFinished) -> None:
        """Sends a record, and returns once the supervisor has put it on the disk."""
        self.send(record)
        self.next_order()

    def poll(self) -> None:
        """Brings `verdicts` up to date. Nothing else arrives during a job."""
        if time.monotonic() >= self._next_poll:
            while self._orders.poll():
                order = self._receive()
                assert isinstance(order, Verdicts)
                self.verdicts = order
            self._next_poll = time.monotonic() + _POLL_INTERVAL_S

    def _receive(self) -> Order:
        order: Order = pickle.loads(self._orders.recv_bytes())
        if isinstance(order, Quit):
            raise WorkerExitError(ExitReport("the supervisor told it to exit", Cause.OUTSIDE))
        return order
