"""The Ray actor that holds one device. It touches no GPU itself, so no fault can end it."""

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
    settings: Settings
    node: str
    devices_on_node: int
    core: int | None  # None for a GPU, which Ray chooses


@dataclass(frozen=True)
class Restart:
    delay_s: float


@dataclass(frozen=True)
class Unusable:
    reason: str


ToActor = Assignment | Restart | Order
FromActor = Device | Unusable | Report | Death


@cache
def release() -> str:
    """Two checkouts can share a version and yet differ in their messages and measurements."""
    digest = hashlib.sha256()
    for path in sorted(Path(gemmtune.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{gemmtune.__version__} ({digest.hexdigest()[:8]})"


class DeviceActor:
    """Ray calls the public methods from several threads, in any order."""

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
        """The one call that every release must understand."""
        return release()

    def post(self, number: int, pickled: bytes) -> None:
        order = pickle.loads(pickled)
        if isinstance(order, Assignment):
            # A child dies with the thread that spawned it, so one lasting thread spawns them all.
            threading.Thread(target=self._serve, args=(order,), daemon=True).start()
        else:
            self._orders[number] = order
            os.eventfd_write(self._alarm, 1)

    def collect(self) -> bytes:
        """Holds back what nobody waits for, since each call costs the supervisor time."""
        self._is_urgent.wait(LONGEST_DELAY_S)
        self._is_urgent.clear()
        return pickle.dumps(
            without_superseded_looks([self._messages.get() for _ in range(self._messages.qsize())])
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
        """Ends with the actor, which Ray ends with the supervisor or the node."""
        pool.start(device)
        # On a busy node, an import for each device is not worth it before a first death.
        pool.keeps_spare = pool.allowance.idle_cores > 0
        number = 1  # the assignment was the first
        while True:
            for _, event in pool.events(self._alarm):
                self._tell(event)
            with suppress(BlockingIOError):
                os.eventfd_read(self._alarm)
            while order := self._orders.pop(number, None):
                number += 1
                if isinstance(order, Restart):
                    pool.keeps_spare = True
                    pool.start(device, order.delay_s)
                else:
                    pool.send(device, order)


def without_superseded_looks(batch: list[FromActor]) -> list[FromActor]:
    """First looks serve only to resume a shape, so its result makes the earlier ones void."""
    results = {message.shape: at for at, message in enumerate(batch) if isinstance(message, Tuned)}
    return [
        message
        for at, message in enumerate(batch)
        if not (isinstance(message, Screened) and at < results.get(message.shape, 0))
    ]
