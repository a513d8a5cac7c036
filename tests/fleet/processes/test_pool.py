import os

from gemmtune.journal.records import Tuned
from tests.support import REPOSITORY, shape

# As a profiler's preloaded library or a site's start-up script may do.
_STARTS_HIP_EARLY = """
import ctypes, os, sys
if "--multiprocessing-fork" in sys.orig_argv:
    count = ctypes.c_int()
    ctypes.CDLL("libhipblaslt.so.1").hipGetDeviceCount(ctypes.byref(count))
    with open(os.environ["GPU_COUNTS"], "a") as file:
        print(count.value, file=file)
"""


def test_workers_get_a_card_each_although_something_starts_hip_before_their_mask(project, gpus):
    (project.folder / "sitecustomize.py").write_text(_STARTS_HIP_EARLY)
    counts = project.folder / "counts"
    env = {
        "PYTHONPATH": os.pathsep.join(map(str, (REPOSITORY, project.folder))),
        "GPU_COUNTS": str(counts),
        "HIP_VISIBLE_DEVICES": "2,3,4,5",
    }
    project.write_shapes(*(shape(m) for m in range(1, 1000)))

    run = project.start("--mp", 2, "--no-audit", on=gpus(6, "--partitions", 2, "--trace"), env=env)
    run.wait_until(lambda: len({row.device for row in project.journal(Tuned)}) == 2)
    run.stop()

    assert not project.state().quarantine
    assert {event["gpu"] for event in run.events("launch")} <= {2, 4}
    assert {2, 4} <= {event["gpu"] for event in run.events("start")}
    assert counts.read_text().split().count("1") == 2, "one respawn for each GPU"
