"""A child process from start to end. The supervisor imports this, so torch is imported late."""

import faulthandler
import gc
import os
import re
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from gemmtune.backends.discovery import MaskIgnoredError, find_devices, open_backend
from gemmtune.backends.protocol import DeviceError, OutOfMemoryError
from gemmtune.errors import UnusableDeviceError
from gemmtune.gemm import Identity
from gemmtune.ipc.in_flight import LOAD_DEADLINE_S, InFlight
from gemmtune.ipc.link import Link
from gemmtune.ipc.messages import Devices, ExitReport, Open, Ready, Settings, WorkerExitError
from gemmtune.journal.records import Cause, Phase
from gemmtune.worker.isolation import isolate, mask_to

_TORCH_SHORTAGE = re.compile("out of memory|can't allocate memory")


Role = Callable[[Link, InFlight, Settings], None]


def run_child(
    role: Role,
    orders: Connection,
    reports: Connection,
    in_flight_memory: Any,
    settings: Settings,
    log: Path,
    supervisor_pid: int,
) -> NoReturn:
    isolate(supervisor_pid, log, settings.core_dumps)
    faulthandler.enable()
    link = Link(orders, reports)
    try:
        role(link, InFlight(in_flight_memory), settings)
    except (EOFError, BrokenPipeError):
        pass  # the supervisor has gone
    except Exception as error:
        with suppress(OSError):
            link.send(_exit_report(error))
        with suppress(OSError):
            traceback.print_exc()
        os._exit(1)
    os._exit(0)  # a runtime's own clean-up can hang after a fault


def _exit_report(error: Exception) -> ExitReport:
    if isinstance(error, WorkerExitError):
        return error.exit_report
    if isinstance(error, DeviceError):
        return ExitReport(str(error))
    if isinstance(error, UnusableDeviceError):
        return ExitReport(str(error), Cause.UNUSABLE)
    if isinstance(error, OutOfMemoryError | MemoryError) or _TORCH_SHORTAGE.search(str(error)):
        return ExitReport(str(error).partition("\n")[0], Cause.OUT_OF_MEMORY)
    return ExitReport(f"{type(error).__name__}: {error}".partition("\n")[0], Cause.OUR_ERROR)


def list_devices(link: Link, in_flight: InFlight, settings: Settings) -> None:
    gc.disable()  # it may import torch, and all workers wait for it
    name, devices = find_devices(settings.backend, settings.library)
    link.send(Devices(name, tuple(devices)))


def work(link: Link, in_flight: InFlight, settings: Settings) -> None:
    gc.disable()  # collections cost a tenth of torch's import, and free nothing
    import torch

    from gemmtune.worker.jobs import run_job
    from gemmtune.worker.launcher import WorkerContext

    gc.freeze()
    gc.enable()
    # A spare waits here, with torch imported and no GPU touched.
    in_flight.idle()
    order = link.next_order()
    assert isinstance(order, Open)
    in_flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
    with suppress(OSError):
        print(f"worker {os.getpid()} on {order.device}", flush=True)
    mask_to(order.backend, order.device)
    torch.set_num_threads(order.threads)
    try:
        backend = open_backend(order.backend, order.device, settings.library)
    except MaskIgnoredError as error:
        link.send(Devices(order.backend, tuple(error.visible)))  # asks the pool for an earlier mask
        raise
    device = order.device
    build = backend.library_version, backend.library_fingerprint
    in_flight.idle()
    link.send(Ready(Identity(order.backend, device.model, device.gfx, device.cu_num, *build)))
    worker = WorkerContext(backend, device, link, in_flight, settings)
    while True:
        report = run_job(link.next_order(), worker)
        in_flight.idle()
        link.send(report)
