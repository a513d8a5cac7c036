"""This script measures how long a GPU stands still when its worker dies: python -m bench.respawn

It kills the worker, and times until its successor has launched and checked a GEMM. Then it kills
that one at once, and so on, for more deaths than there are spares. The last line is the limit: with
every spare gone too, a death costs a whole import of torch.
"""

import argparse
import os
import re
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import psutil

from gemmtune.consumers.served_calls import served_sizes
from gemmtune.fleet.processes.pool import Pool
from gemmtune.gemm import Device, DType, Shape
from gemmtune.ipc.messages import Death, Ready, Settings, Survived
from gemmtune.journal.codes import Effort
from gemmtune.journal.records import Tuned
from gemmtune.worker.jobs.control import Control
from gemmtune.worker.jobs.tune_row import TuneRow
from gemmtune.worker.launcher import LaunchOptions
from gemmtune.worker.row_search import SearchSettings

SHAPE = Shape(31, 128, 4096, DType.BF16, DType.FP32)
Event = TypeVar("Event")


def await_event(pool: Pool, kind: type[Event]) -> Event:
    """Returns the next event of this kind. No worker may die before it."""
    while True:
        for _, event in pool.events():
            if isinstance(event, kind):
                return event
            assert not isinstance(event, Death), event


def worker_and_spares(logs: Path) -> tuple[psutil.Process, list[psutil.Process]]:
    """Tells our worker from our spares: only one that has been given a GPU says so in its log."""
    said = "".join(log.read_text(errors="replace") for log in logs.iterdir())
    pids = set(map(int, re.findall(r"^worker (\d+) on", said, re.MULTILINE)))
    living = (each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE)
    children = [child for child in living if "spawn_main" in " ".join(child.cmdline())]
    (worker,) = (child for child in children if child.pid in pids)
    return worker, [child for child in children if child is not worker]


def time_death(pool: Pool, device: Device, control: Control, *victims: psutil.Process) -> float:
    """Kills the victims, and returns the seconds until a new worker has passed the control."""
    began = time.perf_counter()
    for victim in victims:
        victim.kill()
    for victim in victims:  # or a spare that is still dying might be given the GPU
        os.waitid(os.P_PID, victim.pid, os.WEXITED | os.WNOWAIT)
    await_event(pool, Death)
    pool.start(device)
    await_event(pool, Ready)
    pool.send(device, control)
    await_event(pool, Survived)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description="Time a GPU's recovery from deaths in a row.")
    add = parser.add_argument
    add("--deaths", type=int, default=6, help="in a row")
    add("--after-s", type=float, default=6, help="from the first worker's start to its death")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as logs, closing(Pool(Settings(), Path(logs))) as pool:
        device = pool.list_devices().devices[0]
        first_death_at = time.monotonic() + options.after_s
        pool.start(device)
        await_event(pool, Ready)
        search = SearchSettings(Effort.QUICK, served=served_sizes(SHAPE))
        pool.send(device, TuneRow(SHAPE, LaunchOptions(), audit=True, search=search))
        control = Control(SHAPE, await_event(pool, Tuned).solution)
        while time.monotonic() < first_death_at:
            pool.events()

        spares = worker_and_spares(Path(logs))[1]
        own_mb = sum(spare.memory_full_info().uss for spare in spares) / 1e6
        cores = len(psutil.Process().cpu_affinity())
        print(f"{device.model}, {cores} cores. Spares: {len(spares)}, with {own_mb:.0f} MB in all")
        for death in range(1, options.deaths + 1):
            seconds = time_death(pool, device, control, worker_and_spares(Path(logs))[0])
            print(f"Death {death} in a row: {seconds:.2f} s", flush=True)
        worker, spares = worker_and_spares(Path(logs))
        print(f"With no spare left: {time_death(pool, device, control, worker, *spares):.2f} s")


if __name__ == "__main__":
    main()
