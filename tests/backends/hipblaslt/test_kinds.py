"""Each kind of GEMM on the real library, on a stand-in GPU whose tables have it."""

import pytest

from gemmtune.journal.records import Failed, Rejected
from tests.backends.check_defaults import check_defaults
from tests.backends.kinds import KINDS, write_commands

FP8 = ["e5m2", "e4m3-e5m2", "e5m2-e4m3", "fp8-output"]
MI300 = ["tf32", "fnuz"]
OTHERS = [name for name in KINDS if name not in FP8 + MI300]
on_each_gpu = pytest.mark.parametrize(
    ("arch", "names"), [("gfx1100", OTHERS), ("gfx1201", FP8), ("gfx942", MI300)]
)


@on_each_gpu
def test_kind_is_tuned_and_audited_and_stays_out_of_aiters_table(project, gpus, arch, names):
    shapes = {KINDS[name] for name in names}
    write_commands(project.input, shapes)

    project.tune("--budget", "1s", on=gpus(arch=arch))

    state = project.state()
    assert {row.shape for row in state.rows()} == shapes, project.journal(Failed)
    assert all(row.audit.left_out is None and row.default_time_us for row in state.rows())
    assert not state.quarantine and not project.journal(Rejected) and not project.rows()


@on_each_gpu
def test_kernel_that_ignores_what_is_new_in_a_kind_is_caught(project, gpus, arch, names):
    # Where the input type is all that is new, the kernel stops short in K.
    faults = "--fault", "plainer=.", "--fault", "wrong=_I8|_MX_|_B8_"

    found = check_defaults(project, "hipblaslt", [*names, "tf32"], on=gpus(1, *faults, arch=arch))

    for name in names:
        assert [flaw and " elements are " in flaw for flaw in found[name]] == [True] * 2, name
    assert "tf32" in names or "runs it as float32" in found["tf32"]
