"""Scripted workers among kernels with a seeded mix of faults, and what must hold afterwards."""

import random
from collections import Counter

from gemmtune.gemm import Solution
from gemmtune.ipc.messages import Death, Trial, Tried, Tune
from gemmtune.journal.records import Cause, Recurrence, Started
from tests.supervisor.scripted import Scripted, death_in
from tests.support import shape

CAUSES = {
    "abort": Cause.MEMORY_FAULT,
    "flaky": Cause.MEMORY_FAULT,  # but never in its rerun
    "illegal": Cause.ILLEGAL_INSTRUCTION,
    "segv": Cause.SEGFAULT,
    "overwrite": Cause.STRAY_WRITE,
    "hang": Cause.DEADLINE,
    "exit": Cause.EXIT,
    "reset": Cause.RESET,  # which takes every other worker with it
    "wrong": Cause.WRONG,
}
FAULTY_PER_SHAPE = 3


class FaultyKernels(Scripted):
    """Each shape's fastest kernels are faulty: some of its own, and one of another shape's."""

    def __init__(self, faulty_count, gpus, seed, journal=None):
        shapes = [shape(m + 1) for m in range(-(-faulty_count // FAULTY_PER_SHAPE))]
        super().__init__(shapes, gpus, faulty_count)
        self.journal = journal or self.journal
        self.state, self.rng = self.journal.state, random.Random(seed)
        faulty = self.rng.sample(self.solutions, faulty_count)
        self.kinds = {each: list(CAUSES)[each.index % len(CAUSES)] for each in faulty}
        self.rankings = {
            each: [
                *faulty[number :: len(shapes)],
                self.rng.choice(faulty),
                Solution(faulty_count + number, f"sound{number}", f"sound{number}"),
            ]
            for number, each in enumerate(shapes)
        }
        self.faults, self._doomed = Counter(), set()
        self._to_be_killed = set(self.rng.sample(shapes, len(shapes) // 3))

    def cross(self, boot_id=""):
        self.journal.append(Started("now", tuple(self.shapes), boot_id=boot_id))
        return self.run(
            self.mishap,
            who_answers=lambda due: self.rng.sample(due, self.rng.randint(1, len(due))),
            max_rounds=100 * len(self.kinds),
        )

    def mishap(self, device, job, solution):
        if job is None:
            self._doomed.discard(device)
            return None
        if device in self._doomed:
            return death_in(solution, Cause.RESET)
        if isinstance(job, Tune) and job.shape in self._to_be_killed:
            self._to_be_killed.remove(job.shape)
            return death_in(solution, Cause.OUTSIDE)
        kind = self.kinds.get(solution)
        if isinstance(job, Trial) and job.is_rerun and kind in ("flaky", None):
            return Death(Cause.RERUN_SURVIVED)
        if isinstance(job, Trial) and kind == "wrong":
            return Tried("wrong")
        if kind is None:
            return None
        if kind == "reset":
            self._doomed.update(self._due)  # the busy ones
        self.faults[kind] += 1
        return death_in(solution, CAUSES[kind], progressed=True)

    def misses(self):
        rows, entries = self.state.rows(), self.state.quarantine.values()
        labels = {(self.kinds.get(entry.solution), entry.recurrence) for entry in entries}
        checks = {
            f"a shape has no row ({self.state.failures})": len(rows) != len(self.shapes),
            "a row names a faulty kernel": any(row.solution in self.kinds for row in rows),
            "an innocent kernel is quarantined": any(kind in (None, "wrong") for kind, _ in labels),
            "a label is untrue": any(
                label is (Recurrence.REPRODUCED if kind == "flaky" else Recurrence.INTERMITTENT)
                for kind, label in labels
            ),
            "a sound GPU was retired": self.state.retired,
        }
        return [miss for miss, happened in checks.items() if happened]

    def _tune(self, device, job, mishap):
        self.solutions = self.rankings[job.shape]
        return super()._tune(device, job, mishap)
