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

from gemmtune.backends.discovery import find_devices, open_backend
from gemmtune.backends.protocol import DeviceError, OutOfMemoryError
from gemmtune.errors import UnusableDeviceError
from gemmtune.gemm import Identity
from gemmtune.worker.flight import LOAD_DEADLINE_S, Flight, Phase
from gemmtune.worker.isolation import isolate, mask_to
from gemmtune.worker.link import Link
from gemmtune.worker.messages import Cause, Devices, LastWords, Open, Ready, Settings, SpoiledError

_TORCH_SHORTAGE = re.compile("out of memory|can't allocate memory")


Role = Callable[[Link, Flight, Settings], None]


def run_child(
    role: Role,
    orders: Connection,
    reports: Connection,
    flight_memory: Any,
    settings: Settings,
    log: Path,
    supervisor_pid: int,
) -> NoReturn:
    isolate(supervisor_pid, log, settings.core_dumps)
    faulthandler.enable()
    link = Link(orders, reports)
    try:
        role(link, Flight(flight_memory), settings)
    except (EOFError, BrokenPipeError):
        pass  # the supervisor has gone
    except Exception as error:
        with suppress(OSError):
            link.send(_last_words(error))
        with suppress(OSError):
            traceback.print_exc()
        os._exit(1)
    os._exit(0)  # a runtime's own clean-up can hang after a fault


def _last_words(error: Exception) -> LastWords:
    if isinstance(error, SpoiledError):
        return error.last_words
    if isinstance(error, DeviceError):
        return LastWords(str(error))
    if isinstance(error, UnusableDeviceError):
        return LastWords(str(error), Cause.UNUSABLE)
    if isinstance(error, OutOfMemoryError | MemoryError) or _TORCH_SHORTAGE.search(str(error)):
        return LastWords(str(error).partition("\n")[0], Cause.OUT_OF_MEMORY)
    return LastWords(f"{type(error).__name__}: {error}".partition("\n")[0], Cause.OUR_ERROR)


def list_devices(link: Link, flight: Flight, settings: Settings) -> None:
    name, devices = find_devices(settings.backend, settings.library)
    link.send(Devices(name, tuple(devices)))


def work(link: Link, flight: Flight, settings: Settings) -> None:
    gc.disable()  # collections cost a tenth of torch's import, and free nothing
    import torch

    from gemmtune.worker.jobs import run_job
    from gemmtune.worker.rig import Station

    gc.freeze()
    gc.enable()
    # A spare waits here, with torch imported and no GPU touched.
    flight.rest()
    order = link.next_order()
    assert isinstance(order, Open)
    flight.enter(Phase.LOAD, LOAD_DEADLINE_S)
    with suppress(OSError):
        print(f"worker {os.getpid()} on {order.device}", flush=True)
    mask_to(order.backend, order.device)
    torch.set_num_threads(order.threads)
    backend = open_backend(order.backend, order.device, settings.library)
    device = order.device
    build = backend.library_version, backend.library_fingerprint
    flight.rest()
    link.send(Ready(Identity(order.backend, device.model, device.gfx, device.cu_num, *build)))
    station = Station(backend, device, link, flight, settings)
    while True:
        report = run_job(link.next_order(), station)
        flight.rest()
        link.send(report)
