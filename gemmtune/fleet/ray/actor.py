"""Defines the Ray actor that holds one device. It touches no GPU, so no fault can end it."""

import ctypes
import hashlib
import os
import pickle
import queue
import signal
import sys
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import ray

import gemmtune
from gemmtune.errors import GemmtuneError, UnusableDeviceError
from gemmtune.fleet.processes.pool import Pool
from gemmtune.gemm import Device
from gemmtune.ipc.messages import Death, LowerBoundsFound, Order, Report, Settings
from gemmtune.journal.records import Launched, Screened, Tuned

LONGEST_DELAY_S = 2.0  # of reports that nobody waits for


@dataclass(frozen=True)
class Assignment:
    """This is an actor's first order, which says how to find its device and run its workers."""

    settings: Settings
    node: str
    devices_on_node: int
    core: int | None  # None for a GPU, which Ray chooses


@dataclass(frozen=True)
class Restart:
    """This orders an actor to start a new worker, after the last one has died."""

    delay_s: float


@dataclass(frozen=True)
class Unusable:
    """This is an actor's report that its device cannot be used."""

    reason: str


ToActor = Assignment | Restart | Order
FromActor = Device | Unusable | Report | Death


@cache
def release() -> str:
    """Returns gemmtune's version with a digest of its code, which must be equal on all nodes.

    Two checkouts can share a version and yet differ in their messages and measurements.
    """
    digest = hashlib.sha256()
    for path in sorted(Path(gemmtune.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{gemmtune.__version__} ({digest.hexdigest()[:8]})"


class DeviceActor:
    """Runs the workers of one device, and relays messages between them and the supervisor.

    Ray calls the public methods from several threads, in any order.
    """

    def __init__(self) -> None:
        # Otherwise each spawned child would first run Ray's main module, and import all of Ray.
        vars(sys.modules["__main__"]).pop("__file__", None)
        # Ray can be set to ignore this signal, and then no child's exit status could be read.
        ctypes.CDLL(None).signal(signal.SIGCHLD, ctypes.c_void_p(signal.SIG_DFL))
        worker = ray.get_runtime_context().worker
        self._logs = Path(worker.node.get_logs_dir_path(), "gemmtune")
        # Ray's public calls give the GPU's entry in whichever mask it thinks applies, rather
        # than its position among those that the node's masks leave visible.
        resources = worker.core_worker.resource_ids()
        self._gpu: int = resources["GPU"][0][0] if "GPU" in resources else 0
        self._orders: dict[int, Restart | Order] = {}
        self._alarm = os.eventfd(0, os.EFD_NONBLOCK)
        self._messages: queue.SimpleQueue[FromActor] = queue.SimpleQueue()
        self._is_urgent = threading.Event()

    def release(self) -> str:
        """Returns this node's release. It is asked first, so that a mismatch gets a message."""
        return release()

    def post(self, number: int, pickled: bytes) -> None:
        """Takes one order. Orders may arrive in any order, and are carried out by `number`."""
        order = pickle.loads(pickled)
        if isinstance(order, Assignment):
            # A child dies with the thread that spawned it, so one lasting thread spawns them all.
            threading.Thread(target=self._serve, args=(order,), daemon=True).start()
        else:
            self._orders[number] = order
            os.eventfd_write(self._alarm, 1)

    def collect(self) -> bytes:
        """Returns the pickled messages so far, once one is urgent or LONGEST_DELAY_S has passed.

        Each call costs the supervisor time, so what nobody waits for is held back.
        """
        self._is_urgent.wait(LONGEST_DELAY_S)
        self._is_urgent.clear()
        return pickle.dumps(
            without_superseded_screenings(
                [self._messages.get() for _ in range(self._messages.qsize())]
            )
        )

    def _tell(self, message: FromActor) -> None:
        self._messages.put(message)
        if not isinstance(message, Screened | LowerBoundsFound | Launched):
            self._is_urgent.set()

    def _serve(self, assignment: Assignment) -> None:
        try:
            with closing(Pool(assignment.settings, self._logs)) as pool:
                device = self._find_device(pool, assignment)
                self._tell(device)
                self._relay(pool, device)
        except GemmtuneError as error:
            self._tell(Unusable(str(error)))
        except Exception as error:  # the supervisor would wait for this thread for ever
            self._tell(Unusable(f"an error in gemmtune: {error!r}"))

    def _find_device(self, pool: Pool, assignment: Assignment) -> Device:
        """Returns the device of this node that Ray has given to this actor."""
        found = pool.list_devices()
        if found.backend == "cpu" and assignment.core is None:
            raise UnusableDeviceError("Ray counts a GPU there, but none is to be found")
        position = self._gpu if assignment.core is None else assignment.core
        if position >= len(found.devices):
            raise UnusableDeviceError(
                f"Ray counts {assignment.devices_on_node} devices there, "
                f"but its masks leave {len(found.devices)} visible"
            )
        pool.worker_count = assignment.devices_on_node
        return replace(found.devices[position], node=assignment.node)

    def _relay(self, pool: Pool, device: Device) -> None:
        """Passes orders to the pool and its events back, until Ray ends the actor."""
        pool.start(device)
        # On a busy node, an import for each device is not worth it before a first death.
        pool.keeps_spare = pool.allowance.idle_cores > 0
        number = 1  # the assignment was the first
        while True:
            for _, event in pool.events(self._alarm):
                self._tell(event)
            with suppress(BlockingIOError):
                os.eventfd_read(self._alarm)
            while (order := self._orders.pop(number, None)) is not None:
                number += 1
                if isinstance(order, Restart):
                    pool.keeps_spare = True
                    pool.start(device, order.delay_s)
                else:
                    pool.send(device, order)


def without_superseded_screenings(batch: list[FromActor]) -> list[FromActor]:
    """Drops each `Screened` whose shape has its result later in the batch.

    A screening's times serve only to resume the shape, so the result makes them void.
    """
    results = {message.shape: at for at, message in enumerate(batch) if isinstance(message, Tuned)}
    return [
        message
        for at, message in enumerate(batch)
        if not (isinstance(message, Screened) and at < results.get(message.shape, 0))
    ]
