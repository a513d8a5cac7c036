"""The fleet of a run on Ray: seats every device that matches, and tells who joins and leaves."""

import pickle
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError

from gemmtune.errors import UnusableDeviceError
from gemmtune.gemm import Device, Identity
from gemmtune.journal.store import describe_difference
from gemmtune.supervisor.cluster.host import Assignment, News, Restart, Unusable, release
from gemmtune.supervisor.cluster.seat import Seat
from gemmtune.supervisor.cluster.vacancies import Node, Vacancies, living_nodes
from gemmtune.supervisor.coincidences import Coincidences
from gemmtune.supervisor.fleet import Event, Joined, Left, Muster
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.verdict import Death
from gemmtune.worker.messages import Cause, Order, Ready, Settings

NODE_WAIT_S = 600.0
_TICK_S = 0.05
_NODES_INTERVAL_S = 2.0
_VOTING_S = 20.0
_PLACEMENT_S = 30.0


class Cluster:
    """With no `identity` to match, the run takes the commonest among the first workers."""

    def __init__(
        self,
        settings: Settings,
        max_workers: int | None,
        identity: Identity | None,
        listener: Listener,
    ) -> None:
        self._settings, self._max_workers = settings, max_workers
        self._identity, self._listener = identity, listener
        self._is_cpu = settings.backend == "cpu"
        self._vacancies, self._coincidences = Vacancies(), Coincidences()
        self._seats: dict[Seat, None] = {}
        self._joined: dict[Device, Seat] = {}
        self._events: list[Event] = []
        self._said: set[str] = set()
        self._refusal = ""  # the latest
        self._has_begun = False
        self._deserted_since: float | None = None
        # Other threads only queue steps, and the supervisor's own thread takes them.
        self._steps: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._is_closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch_nodes, daemon=True)
        self._watcher.start()

    def muster(self, interrupted: Callable[[], bool]) -> Muster | None:
        voting_began = None
        while not self._joined:
            if interrupted():
                return None
            self._advance()
            if self._refusal and not self._seats and not self._vacancies:
                raise UnusableDeviceError(f"no node of the cluster can be used. {self._refusal}")
            if votes := [seat.identity for seat in self._seats if seat.identity]:
                voting_began = voting_began or time.monotonic()
                is_complete = len(votes) == sum(seat.is_placed for seat in self._seats)
                if is_complete or time.monotonic() - voting_began > _VOTING_S:
                    self._elect(votes)
        assert self._identity is not None
        self._has_begun = True
        return Muster(self._identity, list(self._joined), self._take_events())

    def start(self, device: Device, delay_s: float = 0) -> None:
        if seat := self._joined.get(device):
            seat.post(Restart(delay_s))

    def send(self, device: Device, order: Order) -> None:
        if seat := self._joined.get(device):
            seat.post(order)

    def events(self) -> list[Event]:
        self._advance()
        return self._take_events()

    def close(self) -> None:
        self._is_closed.set()
        self._watcher.join(_NODES_INTERVAL_S)
        for seat in self._seats:
            seat.close()

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return [*events, *self._coincidences.due()]

    def _watch_nodes(self) -> None:
        """On its own thread, because the call blocks while the head does not answer."""
        while not self._is_closed.is_set():
            with suppress(RayError):
                table = ray.nodes()  # type: ignore[no-untyped-call]
                nodes = living_nodes(table, "CPU" if self._is_cpu else "GPU")
                self._steps.put(partial(self._on_nodes, nodes))
            self._is_closed.wait(_NODES_INTERVAL_S)

    def _deliver(self, seat: Seat, answer: "Future[Any]") -> None:
        self._steps.put(partial(self._on_answer, seat, answer))

    def _advance(self) -> None:
        with suppress(queue.Empty):
            self._steps.get(timeout=_TICK_S)()
        for _ in range(self._steps.qsize()):
            self._steps.get()()
        self._bound_desertion()

    def _on_nodes(self, living: list[Node]) -> None:
        alive = set(living)
        for seat in list(self._seats):
            if seat.vacancy.node not in alive:
                self._lose(seat, "its node has gone")
        self._vacancies.update(living)
        for seat in list(self._seats) if self._vacancies else ():
            if not seat.is_placed and time.monotonic() - seat.asked_at > _PLACEMENT_S:
                self._unseat(seat, "")  # another job holds it, and it must not use up --mp
                self._vacancies.put_back(seat.vacancy)
        while self._vacancies and len(self._seats) != self._max_workers:
            self._seats[Seat(self._vacancies.take(), self._is_cpu, self._deliver)] = None
        if not self._has_begun and not any(node.devices for node in living):
            self._say_once(
                "Ray counts no device on any node. Give `ray start` --num-gpus if it misses "
                "some, or give gemmtune --backend cpu."
            )

    def _on_answer(self, seat: Seat, answer: "Future[Any]") -> None:
        if seat not in self._seats:
            return
        if error := answer.exception():
            # Of an actor that has been running, Ray can say no more than that it is gone.
            self._lose(seat, "its actor or node has gone" if seat.is_placed else _gist(error))
        elif not seat.is_placed:
            self._on_greeting(seat, answer.result())
        else:
            for news in pickle.loads(answer.result()):
                if seat in self._seats:
                    self._on_news(seat, news)
        if seat in self._seats:
            seat.collect()

    def _on_greeting(self, seat: Seat, their_release: str) -> None:
        if their_release != release():
            self._leave_out(seat, f"gemmtune is {their_release} there, {release()} here")
            return
        seat.is_placed, node = True, seat.vacancy.node
        core = seat.vacancy.number if self._is_cpu else None
        seat.post(Assignment(self._settings, node.name, node.devices, core))

    def _on_news(self, seat: Seat, news: News) -> None:
        if isinstance(news, Device):
            seat.device = news
        elif isinstance(news, Unusable):
            self._leave_out(seat, news.reason)
        elif isinstance(news, Ready):
            seat.identity = news.identity
            if self._identity:
                self._admit(seat)
        elif seat.device and seat.has_joined:
            if isinstance(news, Death):
                self._coincidences.note(seat.device, news)
            else:
                self._events.append((seat.device, news))
        elif isinstance(news, Death) and news.cause is Cause.UNUSABLE:
            self._leave_out(seat, news.message)
        else:
            self._lose(seat, f"its workers die before any work ({news})")

    def _elect(self, votes: list[Identity]) -> None:
        self._identity = self._identity or Counter(votes).most_common(1)[0][0]
        for seat in [seat for seat in self._seats if seat.identity]:
            self._admit(seat)

    def _admit(self, seat: Seat) -> None:
        device, node = seat.device, seat.vacancy.node
        assert device and seat.identity and self._identity
        if difference := describe_difference(seat.identity, self._identity):
            self._leave_out(seat, f"it differs from this run ({difference})")
            return
        if not seat.has_joined:
            if any((d.node, d.address) == (node.name, device.address) for d in self._joined):
                self._leave_out(seat, f"Ray gave out its GPU at {device.address} twice")
                return
            seat.has_joined, self._joined[device] = True, seat
            self._events.append((device, Joined()))
            if self._has_begun:
                self._say_once(f"Node {node.name} has joined.")
        self._events.append((device, Ready(seat.identity)))

    def _lose(self, seat: Seat, reason: str) -> None:
        """If only the actor has gone and not its node, another takes its place."""
        if seat.has_joined:
            self._say_once(
                f"Lost {seat.device} ({reason}). Its work moves on, and no solution is blamed."
            )
        if self._vacancies.retry(seat.vacancy):
            self._unseat(seat, reason)
        else:
            self._leave_out(seat, reason)

    def _leave_out(self, seat: Seat, reason: str) -> None:
        node = seat.vacancy.node
        has_others = any(
            device.node == node.name and seat.device != device for device in self._joined
        )
        who = f"a device of node {node.name}" if has_others else f"node {node.name}"
        self._refusal = f"Leaving out {who}: {reason.rstrip('.')}."
        self._say_once(self._refusal)
        self._unseat(seat, reason)

    def _unseat(self, seat: Seat, reason: str) -> None:
        del self._seats[seat]
        seat.close()
        if seat.device and seat.has_joined:
            del self._joined[seat.device]
            self._coincidences.forget(seat.device)
            self._events.append((seat.device, Left(reason)))

    def _bound_desertion(self) -> None:
        if self._joined:
            self._deserted_since = None
        elif self._deserted_since is None:
            self._deserted_since = time.monotonic()
            lead = "No node is left. " if self._has_begun else ""
            self._listener.notice(
                f"{lead}Waiting up to {NODE_WAIT_S / 60:g} minutes for a worker on the cluster."
            )
        elif time.monotonic() - self._deserted_since > NODE_WAIT_S:
            raise UnusableDeviceError(
                f"the cluster has had no free, matching device for {NODE_WAIT_S / 60:g} minutes. "
                "Nothing is lost, and the same command resumes."
            )

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._listener.notice(text)


def _gist(error: BaseException) -> str:
    """Ray's errors run to many lines, of which the last gives the cause."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1].partition(". ")[0].rstrip(".")
