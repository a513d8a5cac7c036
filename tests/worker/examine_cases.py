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
from gemmtune.gemm import DType, Shape, kernel_id
from gemmtune.supervisor.evidence import find_fault
from gemmtune.worker.examiner import Examiner
from gemmtune.worker.flight import SIZE_BYTES, Flight
from gemmtune.worker.isolation import isolate
from gemmtune.worker.jobs import run_job
from gemmtune.worker.link import Link
from gemmtune.worker.messages import Bans, Settings, SpoiledError, Trial
from gemmtune.worker.rig import Ledger, Rig, Station
from tests.standin.options import parse, variables

SHAPE = Shape(64, 64, 2048, DType.BF16, DType.BF16, bias=True)  # deep, so that some split K
_WHOLE_TILES = re.compile(r"_MT(16|32|64)x(16|32|64)x")


def choose_subject(rig, _):
    """The fastest that is not the default and fills a workspace, which comes in whole tiles."""
    default = rig.solution(rig.problem.suggested[0]).kernel
    needy = [i for i in rig.problem.space if rig.problem.workspace_bytes(i)]
    kernels = {index: rig.solution(index).kernel for index in needy}
    fit = [i for i, kernel in kernels.items() if kernel != default and _WHOLE_TILES.search(kernel)]
    return {"subject": rig.solution(min(fit, key=lambda index: rig.time(index, 2)))}


def examine(rig, subject):
    examiner, index = Examiner(rig, {}), subject.index
    is_safe = examiner.is_safe(index, ()) and examiner.serves_routed_sizes(index)
    return {
        "is_safe": is_safe,
        "rejection": examiner.rejected.get(index),
        "slower_at": is_safe and examiner.slower_at(index, rig.time(index, 2)),
        "left_out": examiner.audit_left_out,
    }


def rerun_as_spoiler(rig, subject):
    return run_job(Trial(SHAPE, subject, flaw="it spoils", is_rerun=True), rig.station)


def in_child(task, subject, options, audit, folder):
    folder.mkdir()
    (log := folder / "log").touch()
    flight, parent = Flight(mmap.mmap(-1, SIZE_BYTES)), os.getpid()
    (orders, to_child), (_from_child, reports) = Pipe(duplex=False), Pipe(duplex=False)
    if subject:  # known to be wrong elsewhere, so that a flaw is a rejection and needs no trial
        to_child.send(Bans(known_wrong=frozenset([kernel_id(subject.kernel)])))
    if (pid := os.fork()) == 0:
        isolate(parent, log, core_dumps=False)
        words = [word.replace("SUBJECT", f"^{subject.kernel}$") for word in options]
        os.environ.update(variables(parse(["--arch", "gfx1100", *words, "--", "-"]), folder))
        name, (device,) = find_devices("hipblaslt", None)
        backend, link = open_backend(name, device, None), Link(orders, reports)
        rig = Rig(Station(backend, device, link, flight, Settings(audit=audit)), Ledger(SHAPE))
        rig.load()
        try:
            found = task(rig, subject)
        except SpoiledError as error:
            found = {"cause": error.last_words.cause, "message": error.last_words.text}
        (folder / "found").write_bytes(pickle.dumps(found))
        os._exit(0)
    if os.waitpid(pid, 0)[1]:
        fault = find_fault(log.read_text())
        assert fault, log.read_text()
        found = {"cause": fault.cause, "message": fault.message}
    else:
        found = pickle.loads((folder / "found").read_bytes())
    position = flight.position()
    return found | {"is_blamed": position.solution == subject, "scene": position.scene}


if __name__ == "__main__":
    torch.set_num_threads(1)
    path = Path(sys.argv[1])
    chosen = in_child(choose_subject, None, (), False, path.with_name("subject"))["subject"]
    findings = {
        case: in_child(globals()[case[0]], chosen, *case[1:], path.with_name(f"case-{number}"))
        for number, case in enumerate(pickle.loads(path.read_bytes()))
    }
    path.write_bytes(pickle.dumps(findings))
