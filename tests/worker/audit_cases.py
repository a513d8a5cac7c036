"""Run on the stand-in: has one solution examined under each set of options in a pickle.

Each case is a fork of one process that has imported torch and touched no GPU, which is far cheaper
than a worker. `SUBJECT` in an option stands for the solution's kernel.
"""

import mmap
import os
import pickle
import re
import sys
from multiprocessing import Pipe
from pathlib import Path

import torch

from gemmtune.backends.discovery import find_devices, open_backend
from gemmtune.fleet.processes.evidence import find_fault
from gemmtune.gemm import DType, Shape, kernel_id
from gemmtune.ipc.in_flight import SIZE_BYTES, InFlight
from gemmtune.ipc.link import Link
from gemmtune.ipc.messages import Quarantine, Retrial, Settings, WorkerExitError
from gemmtune.worker.checker import Checker
from gemmtune.worker.isolation import isolate
from gemmtune.worker.jobs import run_job
from gemmtune.worker.launcher import JobState, Launcher, WorkerContext
from tests.standin.options import parse, variables

SHAPE = Shape(64, 64, 2048, DType.BF16, DType.BF16, bias=True)  # deep, so that some split K
_WHOLE_TILES = re.compile(r"_MT(16|32|64)x(16|32|64)x")


def choose_subject(launcher, *_):
    """The fastest that is not the default and fills a workspace, which comes in whole tiles."""
    default = launcher.solution(launcher.gemm.suggested[0]).kernel
    needy = [i for i in launcher.gemm.space if launcher.gemm.workspace_bytes(i)]
    kernels = {index: launcher.solution(index).kernel for index in needy}
    fit = [i for i, kernel in kernels.items() if kernel != default and _WHOLE_TILES.search(kernel)]
    return {"subject": launcher.solution(min(fit, key=lambda index: launcher.time(index, 2)))}


def examine(launcher, subject, audit):
    checker, index = Checker(launcher, audit), subject.index
    is_safe = checker.is_safe(index, ()) and checker.serves_routed_sizes(index)
    return {
        "is_safe": is_safe,
        "rejection": launcher.rejected.get(index),
        "slower_at": is_safe and checker.slower_at(index, launcher.time(index, 2)),
        "left_out": checker.audit_left_out,
    }


def rerun_as_spoiler(launcher, subject, _):
    return run_job(Retrial(SHAPE, subject, None, 16, spoils=True), launcher.worker)


def in_child(task, subject, options, audit, folder):
    folder.mkdir()
    (log := folder / "log").touch()
    in_flight, parent = InFlight(mmap.mmap(-1, SIZE_BYTES)), os.getpid()
    (orders, to_child), (_from_child, reports) = Pipe(duplex=False), Pipe(duplex=False)
    if subject:  # known to be wrong elsewhere, so that a flaw is a rejection and needs no trial
        to_child.send(Quarantine(known_wrong=frozenset([kernel_id(subject.kernel)])))
    if (pid := os.fork()) == 0:
        isolate(parent, log, core_dumps=False)
        words = [word.replace("SUBJECT", f"^{subject.kernel}$") for word in options]
        os.environ.update(variables(parse(["--arch", "gfx1100", *words, "--", "-"]), folder))
        name, (device,) = find_devices("hipblaslt", None)
        backend, link = open_backend(name, device, None), Link(orders, reports)
        launcher = Launcher(
            WorkerContext(backend, device, link, in_flight, Settings()), JobState(SHAPE)
        )
        launcher.load()
        try:
            found = task(launcher, subject, audit)
        except WorkerExitError as error:
            found = {"cause": error.exit_report.cause, "message": error.exit_report.text}
        (folder / "found").write_bytes(pickle.dumps(found))
        os._exit(0)
    if os.waitpid(pid, 0)[1]:
        fault = find_fault(log.read_text())
        assert fault, log.read_text()
        found = {"cause": fault.cause, "message": fault.message}
    else:
        found = pickle.loads((folder / "found").read_bytes())
    position = in_flight.position()
    return found | {"is_blamed": position.solution == subject, "setup": position.setup}


if __name__ == "__main__":
    torch.set_num_threads(1)
    path = Path(sys.argv[1])
    chosen = in_child(choose_subject, None, (), False, path.with_name("subject"))["subject"]
    findings = {
        case: in_child(globals()[case[0]], chosen, *case[1:], path.with_name(f"case-{number}"))
        for number, case in enumerate(pickle.loads(path.read_bytes()))
    }
    path.write_bytes(pickle.dumps(findings))
