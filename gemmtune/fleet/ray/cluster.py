"""Puts an actor on every matching device of a Ray cluster, and tells who joins and leaves."""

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
from gemmtune.fleet.processes.simultaneous_deaths import SimultaneousDeaths
from gemmtune.fleet.protocol import Event, FleetStart, Joined, Left, Notice
from gemmtune.fleet.ray.actor import Assignment, FromActor, Restart, Unusable, release
from gemmtune.fleet.ray.actor_handle import ActorHandle
from gemmtune.fleet.ray.free_devices import FreeDevices, Node, living_nodes
from gemmtune.gemm import Device, Identity
from gemmtune.ipc.messages import Death, Order, Ready, Settings
from gemmtune.journal.codes import Cause
from gemmtune.journal.store import describe_difference

NODE_WAIT_S = 600.0
_TICK_S = 0.05
_NODES_INTERVAL_S = 2.0
_IDENTITY_WAIT_S = 20.0
_PLACEMENT_S = 30.0


class Cluster:
    """This is the fleet of a run on Ray.

    Only devices with the run's `identity` join. If it has none yet, it takes the commonest among
    the first workers.
    """

    def __init__(
        self, settings: Settings, max_workers: int | None, identity: Identity | None, notice: Notice
    ) -> None:
        self._settings, self._max_workers = settings, max_workers
        self._identity, self._notice = identity, notice
        self._is_cpu = settings.backend == "cpu"
        self._free_devices, self._deaths = FreeDevices(), SimultaneousDeaths()
        self._actors: dict[ActorHandle, None] = {}
        self._joined: dict[Device, ActorHandle] = {}
        self._without_worker: set[Device] = set()  # a retired GPU stays so
        self._events: list[Event] = []
        self._said: set[str] = set()
        self._refusal = ""  # the latest
        self._has_begun = False
        self._empty_since: float | None = None
        # Other threads only queue steps, and the supervisor's own thread takes them.
        self._steps: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._is_closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch_nodes, daemon=True)
        self._watcher.start()

    def start_workers(self, interrupted: Callable[[], bool]) -> FleetStart:
        first_ready_at = None
        while not self._joined:
            if interrupted():
                raise InterruptedError
            self._advance()
            if self._refusal and not self._actors and not self._free_devices:
                raise UnusableDeviceError(f"no node of the cluster can be used. {self._refusal}")
            if identities := [actor.identity for actor in self._actors if actor.identity]:
                first_ready_at = first_ready_at or time.monotonic()
                is_complete = len(identities) == sum(actor.is_placed for actor in self._actors)
                if is_complete or time.monotonic() - first_ready_at > _IDENTITY_WAIT_S:
                    self._choose_identity(identities)
        assert self._identity is not None
        self._has_begun = True
        return FleetStart(self._identity, list(self._joined), self._take_events())

    def start(self, device: Device, delay_s: float = 0) -> None:
        self._without_worker.discard(device)
        if actor := self._joined.get(device):
            actor.post(Restart(delay_s))

    def send(self, device: Device, order: Order) -> None:
        if actor := self._joined.get(device):
            actor.post(order)

    def events(self) -> list[Event]:
        self._advance()
        return self._take_events()

    def close(self) -> None:
        self._is_closed.set()
        self._watcher.join(_NODES_INTERVAL_S)
        for actor in self._actors:
            actor.close()

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        deaths = self._deaths.due()
        self._without_worker.update(device for device, _ in deaths)
        return [*events, *deaths]

    def _watch_nodes(self) -> None:
        """Polls Ray's nodes, on its own thread since the call blocks while the head is silent."""
        while not self._is_closed.is_set():
            with suppress(RayError):
                table = ray.nodes()  # type: ignore[no-untyped-call]
                nodes = living_nodes(table, "CPU" if self._is_cpu else "GPU")
                self._steps.put(partial(self._on_nodes, nodes))
            self._is_closed.wait(_NODES_INTERVAL_S)

    def _deliver(self, actor: ActorHandle, answer: "Future[Any]") -> None:
        self._steps.put(partial(self._on_answer, actor, answer))

    def _advance(self) -> None:
        """Takes the steps that other threads have queued, after waiting briefly for the first."""
        with suppress(queue.Empty):
            self._steps.get(timeout=_TICK_S)()
        for _ in range(self._steps.qsize()):
            self._steps.get()()
        self._bound_wait_for_devices()

    def _on_nodes(self, living: list[Node]) -> None:
        """Drops the actors of nodes that have gone, and starts actors on free devices."""
        alive = set(living)
        for actor in list(self._actors):
            if actor.node_device.node not in alive:
                self._lose(actor, "its node has gone")
        self._free_devices.update(living)
        for actor in list(self._actors) if self._free_devices else ():
            if not actor.is_placed and time.monotonic() - actor.asked_at > _PLACEMENT_S:
                self._remove_actor(actor, "")  # another job holds it, and it must not use up --mp
                self._free_devices.put_back(actor.node_device)
        while self._free_devices and len(self._actors) != self._max_workers:
            self._actors[ActorHandle(self._free_devices.take(), self._is_cpu, self._deliver)] = None
        if not self._has_begun and not any(node.devices for node in living):
            self._say_once(
                "Ray counts no device on any node. Give `ray start` --num-gpus if it misses "
                "some, or give gemmtune --backend cpu."
            )

    def _on_answer(self, actor: ActorHandle, answer: "Future[Any]") -> None:
        """Handles the answer to an actor's open call, and makes the next call."""
        if actor not in self._actors:
            return
        if error := answer.exception():
            # Of an actor that has been running, Ray can say no more than that it is gone.
            self._lose(actor, "its actor or node has gone" if actor.is_placed else _cause_of(error))
        elif not actor.is_placed:
            self._on_release(actor, answer.result())
        else:
            for message in pickle.loads(answer.result()):
                if actor in self._actors:
                    self._on_message(actor, message)
        if actor in self._actors:
            actor.collect()

    def _on_release(self, actor: ActorHandle, their_release: str) -> None:
        """Gives a new actor its assignment, if it runs the same gemmtune as we do."""
        if their_release != release():
            self._leave_out(actor, f"gemmtune is {their_release} there, {release()} here")
            return
        actor.is_placed, node = True, actor.node_device.node
        core = actor.node_device.number if self._is_cpu else None
        actor.post(Assignment(self._settings, node.name, node.devices, core))

    def _on_message(self, actor: ActorHandle, message: FromActor) -> None:
        if isinstance(message, Device):
            actor.device = message
        elif isinstance(message, Unusable):
            self._leave_out(actor, message.reason)
        elif isinstance(message, Ready):
            actor.identity = message.identity
            if self._identity:
                self._admit(actor)
        elif actor.device and actor.has_joined:
            if isinstance(message, Death):
                self._deaths.note(actor.device, message)
            else:
                self._events.append((actor.device, message))
        elif isinstance(message, Death) and message.cause is Cause.UNUSABLE:
            self._leave_out(actor, message.message)
        else:
            self._lose(actor, f"its workers die before any work ({message})")

    def _choose_identity(self, identities: list[Identity]) -> None:
        self._identity = self._identity or Counter(identities).most_common(1)[0][0]
        for actor in [actor for actor in self._actors if actor.identity]:
            self._admit(actor)

    def _admit(self, actor: ActorHandle) -> None:
        """Lets the device of a ready worker join the run, if it matches the run's identity."""
        device, node = actor.device, actor.node_device.node
        assert device and actor.identity and self._identity
        if difference := describe_difference(actor.identity, self._identity):
            self._leave_out(actor, f"it differs from this run ({difference})")
            return
        if not actor.has_joined:
            if any((d.node, d.address) == (node.name, device.address) for d in self._joined):
                self._leave_out(actor, f"Ray gave out its GPU at {device.address} twice")
                return
            actor.has_joined, self._joined[device] = True, actor
            self._events.append((device, Joined()))
            if self._has_begun:
                self._say_once(f"Node {node.name} has joined.")
        self._events.append((device, Ready(actor.identity)))

    def _lose(self, actor: ActorHandle, reason: str) -> None:
        """Removes an actor that has failed. Its device gets another, a few times at most."""
        if actor.has_joined:
            self._say_once(
                f"Lost {actor.device} ({reason}). Its work moves on, and no solution is blamed."
            )
        if self._free_devices.retry(actor.node_device):
            self._remove_actor(actor, reason)
        else:
            self._leave_out(actor, reason)

    def _leave_out(self, actor: ActorHandle, reason: str) -> None:
        """Removes an actor for good, and tells the user why."""
        node = actor.node_device.node
        has_others = any(
            device.node == node.name and actor.device != device for device in self._joined
        )
        who = f"a device of node {node.name}" if has_others else f"node {node.name}"
        self._refusal = f"Leaving out {who}: {reason.rstrip('.')}."
        self._say_once(self._refusal)
        self._remove_actor(actor, reason)

    def _remove_actor(self, actor: ActorHandle, reason: str) -> None:
        del self._actors[actor]
        actor.close()
        if actor.device and actor.has_joined:
            del self._joined[actor.device]
            self._deaths.forget(actor.device)
            self._without_worker.discard(actor.device)
            self._events.append((actor.device, Left(reason)))

    def _bound_wait_for_devices(self) -> None:
        """Raises UnusableDeviceError once the run has had no worker for NODE_WAIT_S."""
        if len(self._joined) > len(self._without_worker):
            self._empty_since = None
        elif self._empty_since is None:
            self._empty_since = time.monotonic()
            prefix = "No node is left. " if self._has_begun else ""
            self._notice(
                f"{prefix}Waiting up to {NODE_WAIT_S / 60:g} minutes for a worker on the cluster."
            )
        elif time.monotonic() - self._empty_since > NODE_WAIT_S:
            raise UnusableDeviceError(
                f"the cluster has had no free, matching device for {NODE_WAIT_S / 60:g} minutes. "
                "Nothing is lost, and the same command resumes."
            )

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._notice(text)


def _cause_of(error: BaseException) -> str:
    """Returns the cause of one of Ray's errors, which is in the last of its many lines."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1].partition(". ")[0].rstrip(".")
