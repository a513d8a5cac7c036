"""How long a GPU stands still when its worker dies: python -m bench.respawn

Kills the worker, and times until its successor has launched and checked a GEMM.
"""

import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from gemmtune.gemm import DType, Shape
from gemmtune.outcomes import Effort, Tuned
from gemmtune.supervisor.pool import Pool
from gemmtune.supervisor.verdict import Death
from gemmtune.worker.messages import Control, Ready, Settings, Tried, Tune

SHAPE = Shape(31, 128, 4096, DType.BF16, DType.FP32)
PAUSES_S = (6, 6, 0)  # before each kill: long enough for the spare to be ready, or not


def await_event(pool: Pool, kind: type):
    while True:
        for _, event in pool.events():
            if isinstance(event, kind):
                return event
            assert not isinstance(event, Death), event


def main() -> None:
    with tempfile.TemporaryDirectory() as logs, closing(Pool(Settings(), Path(logs))) as pool:
        device = pool.survey(lambda: False).devices[0]
        pool.start(device)
        await_event(pool, Ready)
        pool.send(device, Tune(SHAPE, Effort.QUICK))
        control = Control(SHAPE, await_event(pool, Tuned).solution)
        for pause_s in PAUSES_S:
            time.sleep(pause_s)
            children = psutil.Process().children()
            workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
            began = time.perf_counter()
            min(workers, key=lambda child: child.create_time()).kill()  # the younger is the spare
            await_event(pool, Death)
            pool.start(device)
            await_event(pool, Ready)
            pool.send(device, control)
            await_event(pool, Tried)
            seconds = time.perf_counter() - began
            print(f"{device.model}: {seconds:.2f} s, {pause_s} s after the last start")


if __name__ == "__main__":
    main()
