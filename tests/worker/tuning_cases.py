"""Run on the stand-in: calls functions of this module in one process, as a pickle lists them."""

import os
import pickle
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch

from bench.gpu import Gpu
from gemmtune.backends.gpu import engine
from gemmtune.backends.hipblaslt import binding
from gemmtune.backends.protocol import UnsupportedShapeError
from gemmtune.gemm import Placement, kernel_id
from gemmtune.ipc.messages import RowToVerify, Tune
from gemmtune.search.explore import Hints
from gemmtune.search.lower_bounds import LowerBounds
from gemmtune.worker.row_verification import verify_row
from gemmtune.worker.tuning import tune_shape


def run_cases(project, on, cases: dict):
    """Each case is a function's name and its arguments. Returns their results, and the run."""
    path = project.folder / "cases.pickle"
    path.write_bytes(pickle.dumps(cases))
    run = project.spawn(sys.executable, "-m", __name__, path, on=on).finish(0)
    return pickle.loads(path.read_bytes()), run


def tune(gpu, shape, audit=True):
    with gpu.launcher(shape) as launcher:
        stream = gpu.backend.stream
        with patch.object(stream, "capture", wraps=stream.capture) as capture:
            result = tune_shape(Tune(shape, audit=audit), launcher)
        return {"result": result, "rejected": launcher.rejected, "graphs": capture.call_count}


def time_all(gpu, shape):
    """Launches every solution, so that the stand-in traces it. The times are within its noise."""
    with gpu.launcher(shape) as launcher:
        return {launcher.solution(index): launcher.time(index, 32) for index in launcher.gemm.space}


def tune_among_wrong(gpu, shape, times_us, wrong):
    """Between two neighbours whose leaders are all wrong, and whose floors are exact."""
    known_wrong = frozenset(kernel_id(solution.kernel) for solution in wrong)
    gpu.link.quarantine = replace(gpu.link.quarantine, known_wrong=known_wrong)
    bounds = LowerBounds.of({solution.index: time_us for solution, time_us in times_us.items()})
    hints = Hints(tuple(solution.index for solution in wrong), True, (bounds, bounds))
    with gpu.launcher(shape) as launcher:
        return tune_shape(Tune(shape, hints=hints), launcher), launcher.rejected


def tune_after_move(gpu, shape):
    """Another GPU has seen every solution, and those that cannot serve the row led there."""
    with gpu.launcher(shape) as launcher:
        gemm = launcher.gemm
        serving = gemm.supported_at(shape.m - 1, gemm.space)
        times_us = {i: launcher.time(i, 8) + 1000 * (i in serving) for i in gemm.space}
        screened = {replace(launcher.worker.device, number=1): times_us}
        return tune_shape(Tune(shape, screened=screened), launcher)


def verify_picks(gpu, shape):
    """What verify says of a row with the winner, and of one with the pick for the exact size."""
    tuned, verdicts = tune(gpu, shape)["result"], []
    for pick in (tuned.winner, tuned.exact_size):
        row = RowToVerify(pick.solution.index, pick.solution.kernel)
        with gpu.launcher(shape) as launcher:
            verdicts.append(verify_row(Tune(shape, row_to_verify=row), row, launcher))
            assert not launcher.rejected
    return verdicts


def tune_with_gap(gpu, shape, m, spared):
    """As if the library supported nothing at `m`, or with `spared` just not the usual winner."""
    usual = tune(gpu, shape, audit=False)["result"]
    with gpu.launcher(shape) as launcher:
        ask = launcher.gemm.supported_at

        def supported_at(size, indices):
            supported = ask(size, indices)
            return [i for i in supported if size != m or (spared and i != usual.solution.index)]

        launcher.gemm.supported_at = supported_at
        return usual, tune_shape(Tune(shape, audit=False), launcher), launcher.rejected


def tune_with_little_workspace(gpu, shape):
    free = tune(gpu, shape)["result"]
    limit_kib = free.winner.workspace_bytes // 1024
    with patch.dict(os.environ, HIPBLASLT_WORKSPACE_SIZE=str(limit_kib)):
        return free, tune(gpu, shape)["result"], limit_kib * 1024


def refusal(gpu, shape):
    try:
        gpu.backend.open(shape).close()
    except UnsupportedShapeError as error:
        return str(error)


def declared_workspaces(gpu, shape):
    """What the library is told in each placement, for a stream-K solution that uses a workspace."""
    call, declared = gpu.backend.binding.call, {}
    with gpu.launcher(shape) as launcher:
        index = next(
            i
            for i in launcher.gemm.space
            if "_SK3_" in launcher.solution(i).name and launcher.gemm.workspace_bytes(i)
        )
        for placement in set(Placement) - {Placement.ROTATING}:
            with patch.object(call, "Matmul", wraps=call.Matmul) as matmul:
                assert launcher.flaw(index, placement) is None
            declared[placement] = matmul.call_args.args[-2]
    return declared


def over_reporters(gpu, shape, limit_bytes):
    """The flaws of the solutions that ask for more than a lowered limit, yet are offered."""
    with (
        patch.object(binding, "WORKSPACE_BYTES", limit_bytes),
        patch.object(engine, "WORKSPACE_BYTES", limit_bytes),
        gpu.launcher(shape) as launcher,
    ):
        gemm = launcher.gemm
        asking = [index for index in gemm.space if gemm.workspace_bytes(index) > limit_bytes]
        return [launcher.flaw(index) for index in asking[:3]]


if __name__ == "__main__":
    torch.set_num_threads(1)
    path, gpu = Path(sys.argv[1]), Gpu()
    cases = pickle.loads(path.read_bytes())
    found = {name: globals()[case[0]](gpu, *case[1:]) for name, case in cases.items()}
    path.write_bytes(pickle.dumps(found))
