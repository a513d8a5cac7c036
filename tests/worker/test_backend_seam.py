"""These tests give a worker a second, made-up backend, whose solution ids are text."""

import os
import pickle
from dataclasses import replace

import pytest
import torch

from gemmtune.backends import cpu
from gemmtune.backends.protocol import Output
from gemmtune.backends.worker_backends import Backends
from gemmtune.choices import Choice
from gemmtune.gemm import Device, DType, Identity, Solution, kernel_id
from gemmtune.ipc.in_flight import SIZE_BYTES, InFlight
from gemmtune.ipc.messages import LowerBoundsFound, Settings, Survived, WorkerExitError
from gemmtune.journal.files import RunFiles
from gemmtune.journal.records import Rejected, Screened, Tuned
from gemmtune.journal.store import open_journal, read_state
from gemmtune.layers import Layer, LayerSizes
from gemmtune.sizes import Sizes
from gemmtune.supervisor.goals.covered_sizes import CoveredSizes
from gemmtune.supervisor.goals.goal import RunContext
from gemmtune.supervisor.goals.row import TunedRow
from gemmtune.supervisor.listener import Listener
from gemmtune.supervisor.plan import Plan
from gemmtune.supervisor.scheduling.backlog import Backlog
from gemmtune.verdicts import VerdictKind
from gemmtune.worker.launcher import LaunchOptions, WorkerContext
from tests.support import shape

ROW, MAIN_BACKENDS_ROW = shape(32, 32, 64, DType.FP32), shape(32, 32, 64, DType.BF16)
LAYER = Layer.of(ROW)
COVERED = LayerSizes(LAYER, ((1, 31), (33, 128)))
DEVICE = Device(0, f"cpu{min(os.sched_getaffinity(0))}", "model", "cpu", 1)
IDENTITY = Identity("cpu", DEVICE.model, DEVICE.gfx, DEVICE.cu_num, "1", "build")

# One id looks like a number, and has to stay text all the same.
DEFAULT, FEW_TOKENS, MANY_TOKENS, WRONG = "block=32", "007", 'block=128, "warps"=8 µ', "wrong"
_IN_FP32 = 1  # the CPU backend's method that computes every one of them


def true_time_us(solution_id, m):
    if solution_id == FEW_TOKENS:
        return 50.0 if m <= 64 else 200.0
    return {DEFAULT: 100.0, MANY_TOKENS: 70.0, WRONG: 10.0}[solution_id]


class TextGemm(cpu.CpuGemm):
    """This is the CPU backend's GEMM under text ids, with known times."""

    def __init__(self, call, backend):
        super().__init__(call)
        self._backend = backend
        self.space = {each: (each,) for each in backend.solution_ids}
        self.suggested = [DEFAULT]

    def solution(self, solution_id):
        if solution_id not in self.space:
            return None
        return Solution(solution_id, f"name {solution_id}", f"kernel {solution_id}")

    def supported_at(self, m, solution_ids):
        return dict.fromkeys(solution_ids, 0)

    def default_at(self, m):
        return DEFAULT

    def start_timing(self, solution_id, launches):
        self._note_launch(solution_id)
        self._time_us = true_time_us(solution_id, self._shape.m)

    def start_check(self, solution_id, launches):
        self._note_launch(solution_id)
        super().start_check(_IN_FP32, launches)
        self._offset = 100 if solution_id == WRONG else 0

    def finish_check(self):
        return Output(super().finish_check().values + self._offset)

    def _note_launch(self, solution_id):
        """Requires that a death at this moment would be laid to this very solution."""
        assert self._backend.in_flight.position().solution == self.solution(solution_id)
        self._backend.launched_shapes.add(self._shape)


class TextBackend(cpu.CpuBackend):
    """This backend opens a `TextGemm` for each call, and notes at which calls it has launched."""

    def __init__(self, in_flight):
        super().__init__(DEVICE)
        self.in_flight, self.launched_shapes = in_flight, set()
        self.solution_ids = [DEFAULT, FEW_TOKENS, MANY_TOKENS]

    def open(self, call):
        return TextGemm(call, self)


class Worker:
    """This worker runs goals' jobs in this process. What it reports goes into a real journal."""

    def __init__(self, journal):
        self.journal, self.reports, self.in_flight = journal, [], InFlight(bytearray(SIZE_BYTES))
        self.text_backend = TextBackend(self.in_flight)
        further = [(lambda call: call.dtype is DType.FP32, self.text_backend)]
        backends = Backends(cpu.CpuBackend(DEVICE), further)
        self._context = WorkerContext(backends, DEVICE, self, self.in_flight, Settings())

    @property
    def verdicts(self):
        return self.journal.state.verdicts

    def poll(self):
        """Does nothing, since `verdicts` is always current."""

    def send(self, report):
        report = pickle.loads(pickle.dumps(report))
        self.reports.append(report)
        if isinstance(report, LowerBoundsFound):
            Backlog(self.journal, Plan(()), Listener()).note_lower_bounds(report)
        elif not isinstance(report, Survived):
            self.journal.append(report)

    def meet(self, kind, subject):
        """Runs the job that a goal of this kind asks for, and returns how that ended."""
        goal = kind(subject, RunContext(Plan(()), self.journal.state))
        job = pickle.loads(pickle.dumps(goal.next_job(LaunchOptions())))
        self.in_flight.idle()
        self.send(job.run(self._context))
        assert goal.is_met(), self.reports[-1]
        return self.reports[-1]


@pytest.fixture
def worker(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "_ROTATION_BYTES", 1)
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    with open_journal(RunFiles.of(tmp_path / "tuned.csv")) as journal:
        journal.adopt(IDENTITY)
        yield Worker(journal)
    # The CPU backend pins its process to one core.
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(threads)


def solutions_by_size(table):
    return {m: choice.solution.index for choice, sizes in table.ranges(LAYER) for m in sizes}


def test_a_row_and_its_ranges_get_the_fastest_text_id(worker):
    row = worker.meet(TunedRow, ROW)
    worker.meet(CoveredSizes, COVERED)

    assert (row.solution.index, row.time_us) == (FEW_TOKENS, 50)
    assert (row.default.solution.index, row.default_time_us) == (DEFAULT, 100)
    assert solutions_by_size(worker.journal.state.table) == {
        m: FEW_TOKENS if m <= 64 else MANY_TOKENS for m in COVERED.sizes
    }


def test_records_with_text_ids_come_back_from_the_journal_file_unchanged(worker):
    row = worker.meet(TunedRow, ROW)
    worker.meet(CoveredSizes, COVERED)
    unfinished = ROW.with_m(999)
    screened = next(each for each in worker.reports if isinstance(each, Screened))
    worker.send(replace(screened, shape=unfinished))

    replayed = read_state(worker.journal.files)

    assert replayed.table == worker.journal.state.table and not replayed.damaged_lines
    assert replayed.lower_bounds == worker.journal.state.lower_bounds
    assert replayed.results == {ROW: row}
    assert replayed.table.all_ranges(LAYER) == [r for r in worker.reports if isinstance(r, Choice)]
    assert replayed.screened[unfinished][DEVICE] == dict(screened.times_us)
    hints = RunContext(Plan(()), replayed).neighbours.hints(ROW.with_m(40))
    assert hints.candidates[0] == FEW_TOKENS and hints.lower_bounds


def test_a_wrong_solution_is_blamed_by_its_text_id_and_then_serves_nothing(worker):
    worker.text_backend.solution_ids.append(WRONG)
    with pytest.raises(WorkerExitError) as ending:
        worker.meet(TunedRow, ROW)
    position, bad_output = worker.in_flight.position(), ending.value.exit_report.bad_output

    assert position.solution.index == WRONG and bad_output.flaw.kind is VerdictKind.WRONG
    assert set(bad_output.launched_before) == {DEFAULT, FEW_TOKENS, MANY_TOKENS}

    worker.send(
        Rejected(ROW, DEVICE, position.solution, str(bad_output.flaw), setup=position.setup)
    )
    row = worker.meet(TunedRow, ROW)
    worker.meet(CoveredSizes, COVERED)

    replayed = read_state(worker.journal.files)
    assert (row.solution.index, row.search.skipped) == (FEW_TOKENS, (kernel_id("kernel wrong"),))
    assert set(solutions_by_size(replayed.table).values()) == {FEW_TOKENS, MANY_TOKENS}
    assert replayed.verdict_against(ROW.with_m(7), position.solution).solution_id == WRONG


def test_calls_that_the_further_backend_does_not_take_go_to_the_main_one(worker):
    worker.meet(TunedRow, ROW)
    row = worker.meet(TunedRow, MAIN_BACKENDS_ROW)
    layer = Layer.of(MAIN_BACKENDS_ROW)
    worker.meet(CoveredSizes, LayerSizes(layer, ((1, 8),)))

    table = read_state(worker.journal.files).table
    assert isinstance(row, Tuned) and worker.text_backend.launched_shapes == {ROW}
    assert table.covered_sizes(layer) == Sizes.between(1, 8)
    for choice in [table.row(MAIN_BACKENDS_ROW).winner, *table.all_ranges(layer)]:
        assert choice.solution == cpu.CpuGemm(MAIN_BACKENDS_ROW).solution(choice.solution.index)
    assert table.row(ROW).winner.solution.index == FEW_TOKENS
