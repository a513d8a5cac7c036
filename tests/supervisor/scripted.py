"""The real coordinator, with workers that a function plays and a journal in memory."""

import math
from collections import Counter
from contextlib import nullcontext
from unittest.mock import Mock

from gemmtune.gemm import Device, Identity, Solution, kernel_id
from gemmtune.ipc.messages import Control, Death, Quarantine, Quit, Ready, Survived, Tune
from gemmtune.journal.records import Cause, Failed, Phase, Pick, SearchSummary, Tuned
from gemmtune.journal.state import State
from gemmtune.supervisor.coordinator import Coordinator
from gemmtune.supervisor.plan import Plan

IDENTITY = Identity("hipblaslt", "model", "gfx942", 304, "1.0.0", "build")
MAX_ROUNDS = 5000


def death_in(solution, cause, **more):
    return Death(cause, phase=Phase.LAUNCH, solution=solution, **more)


class MemoryJournal:
    batch = nullcontext

    def __init__(self):
        self.state, self.records = State(identity=IDENTITY), []

    def append(self, record):
        self.records.append(record)
        self.state.apply(record)


class Scripted:
    """`mishap(device, job, solution)` may end a job otherwise than well; job is None at a start.

    A control with no solution takes the last that it may.
    A tuning job runs the first of `solutions` that it may, and that one wins.
    """

    def __init__(self, shapes, gpus=1, solutions=100):
        self.shapes, self.journal = shapes, MemoryJournal()
        self.state = self.journal.state
        self.devices = [Device(n, f"bus {n}", "model", "gfx942", 304) for n in range(gpus)]
        self.solutions = [Solution(n, f"solution{n}", f"kernel{n}") for n in range(solutions)]
        self.starts, self.jobs, self.listener = Counter(), [], Mock()
        self._quarantines, self._due = {}, {}

    def start(self, device, delay_s=0):
        assert device not in self._quarantines, "two workers on one GPU"
        self.starts[device.number] += 1
        self._quarantines[device], self._due[device] = Quarantine(), None

    def send(self, device, order):
        if isinstance(order, Quit):
            self._due[device] = order
        elif not isinstance(order, Quarantine):
            assert device in self._quarantines and device not in self._due, (
                "its worker is dead or busy"
            )
            self._due[device] = order
            self.jobs.append(order)
        elif device in self._quarantines:
            self._quarantines[device] = order

    def run(self, mishap, who_answers=list, max_rounds=MAX_ROUNDS):
        for device in self.devices:
            self.start(device)
        coordinator = Coordinator(
            self, self.devices, self.journal, Plan(self.shapes, audit=False), self.listener
        )
        coordinator.begin()
        for _ in range(max_rounds):
            if coordinator.is_done:
                return self
            assert self._due, "work is left, and nobody does it"
            coordinator.handle([(d, self._answer(d, mishap)) for d in who_answers(list(self._due))])
        raise AssertionError("it never ends")

    def _answer(self, device, mishap):
        job = self._due.pop(device)
        if job is None:
            answer = mishap(device, None, None) or Ready(IDENTITY)
        elif isinstance(job, Quit):
            answer = Death(Cause.OUTSIDE)
        elif not isinstance(job, Tune):
            answer = self._investigate(device, job, mishap)
        else:
            answer = self._tune(device, job, mishap)
        if isinstance(answer, Death):
            del self._quarantines[device]
        return answer

    def _investigate(self, device, job, mishap):
        solution = getattr(job, "solution", None)
        if isinstance(job, Control) and solution is None:
            usable = [
                s
                for s in self.solutions
                if kernel_id(s.kernel) not in self._quarantines[device].kernels
            ]
            if not usable:
                return Failed(job.shape, "no solution is left to try")
            solution = usable[-1]
        is_short = isinstance(job, Control) and not job.is_long
        return mishap(device, job, solution) or Survived(
            getattr(job, "launches", 16 if is_short else 256), solution
        )

    def _tune(self, device, job, mishap):
        skipped = []
        for solution in self.solutions:
            if job.shape.flops >= self._quarantines[device].kernels.get(
                kernel := kernel_id(solution.kernel), math.inf
            ):
                skipped.append(kernel)
            elif solution.index not in job.rejected:
                result = Tuned(
                    job.shape,
                    device,
                    Pick(solution, 1 + solution.index / 10),
                    search=SearchSummary(quarantined=tuple(skipped)),
                )
                return mishap(device, job, solution) or result
        return Failed(job.shape, "no correct solution", skipped=tuple(skipped))


def journal_of(records):
    journal = MemoryJournal()
    for record in records:
        journal.append(record)
    return journal
