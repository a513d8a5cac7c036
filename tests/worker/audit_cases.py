"""This script examines one solution on the stand-in, under each set of options in a pickle.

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
from gemmtune.backends.worker_backends import Backends
from gemmtune.consumers.served_calls import served_sizes
from gemmtune.fleet.processes.evidence import find_fault
from gemmtune.gemm import DType, Shape, kernel_id
from gemmtune.ipc.in_flight import SIZE_BYTES, InFlight
from gemmtune.ipc.link import Link
from gemmtune.ipc.messages import Settings, WorkerExitError
from gemmtune.verdicts import Verdict, VerdictKind, Verdicts
from gemmtune.worker.checker import Checker
from gemmtune.worker.isolation import isolate
from gemmtune.worker.jobs.retrial import Retrial
from gemmtune.worker.launcher import JobState, Launcher, WorkerContext
from tests.standin.options import parse, variables

SHAPE = Shape(64, 64, 2048, DType.BF16, DType.BF16, bias=True)  # deep, so that some split K
OTHER_LAYER = Shape(64, 128, 256, DType.BF16, DType.BF16)
_WHOLE_TILES = re.compile(r"_MT(16|32|64)x(16|32|64)x")


def choose_subject(launcher, *_):
    """Finds the fastest solution but the default that fills a workspace, in whole tiles."""
    default = launcher.solution(launcher.gemm.suggested[0]).kernel
    needy = [i for i in launcher.gemm.space if launcher.gemm.workspace_bytes(i)]
    kernels = {index: launcher.solution(index).kernel for index in needy}
    fit = [i for i, kernel in kernels.items() if kernel != default and _WHOLE_TILES.search(kernel)]
    return {"subject": launcher.solution(min(fit, key=lambda index: launcher.time(index, 2)))}


def examine(launcher, subject, audit):
    """Checks and audits the subject as the winner of a row, and returns what was found."""
    checker, index = Checker(launcher, audit, served_sizes(SHAPE)), subject.index
    is_safe = checker.is_safe(index, ()) and checker.is_safe_at_served_sizes(index)
    return {
        "is_safe": is_safe,
        "verdict": launcher.verdict_against(index),
        "slower_at": is_safe and checker.slower_at(index, launcher.time(index, 2)),
        "left_out": checker.audit_left_out,
    }


def rerun_as_spoiler(launcher, subject, _):
    return Retrial(SHAPE, subject, setup=None, launches=16, spoils=True).run(launcher.worker)


def imprecise_in_another_layer(solution):
    """Returns verdicts under which the solution may run here, and a flaw of it ends no worker."""
    kernel = kernel_id(solution.kernel)
    verdict = Verdict(VerdictKind.IMPRECISE, kernel, solution.index, OTHER_LAYER, "too imprecise")
    return Verdicts().replacing(kernel, [verdict])


def in_child(task, subject, options, audit, folder):
    """Runs the task in a fork with its own stand-in GPU, and returns its findings or its fault."""
    folder.mkdir()
    (log := folder / "log").touch()
    in_flight, parent = InFlight(mmap.mmap(-1, SIZE_BYTES)), os.getpid()
    (orders, to_child), (_from_child, reports) = Pipe(duplex=False), Pipe(duplex=False)
    if subject:
        to_child.send(imprecise_in_another_layer(subject))
    if (pid := os.fork()) == 0:
        isolate(parent, log, core_dumps=False)
        words = [word.replace("SUBJECT", f"^{subject.kernel}$") for word in options]
        os.environ.update(variables(parse(["--arch", "gfx1100", *words, "--", "-"]), folder))
        name, (device,) = find_devices("hipblaslt", None)
        backend, link = open_backend(name, device, None), Link(orders, reports)
        launcher = Launcher(
            WorkerContext(Backends(backend), device, link, in_flight, Settings()), JobState(SHAPE)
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
