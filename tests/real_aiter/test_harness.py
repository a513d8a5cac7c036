import csv
import signal
import sys

import pytest

from gemmtune.gemm import DType, Scale
from tests.real_aiter.client import AiterError, Dispatch
from tests.real_aiter.installation import install
from tests.real_aiter.tables import row, write_table
from tests.support import shape

WIDE = 4096  # too wide for aiter's skinny kernel
TORCH, SKINNY = Dispatch("torch"), Dispatch("wv_splitk_small_fp16_bf16")

_SERVER = """
import torch
from aiter.tuned_gemm import tgemm

for m in (32, 48, 2, 100, 14, 13):
    x, weights, bias = (torch.randn(size).bfloat16() for size in ((m, 128), (64, 128), 64))
    try:
        out = tgemm.mm(x, weights, bias, torch.bfloat16)
    except RuntimeError as error:
        print(m, error, flush=True)
    else:
        expected = x.double() @ weights.double().T + bias
        torch.testing.assert_close(out.double(), expected, rtol=0.02, atol=0.1)
"""


@pytest.fixture(scope="module")
def aiter(tmp_path_factory):
    shipped = {
        "main": [row(shape(64, WIDE), kernel="main"), row(shape(128, WIDE), kernel="main")],
        "model": [row(shape(128, WIDE), kernel="model", time_us=0.1)],
    }
    with install(tmp_path_factory.mktemp("site"), **shipped) as aiter:
        yield aiter


@pytest.fixture
def table(tmp_path):
    return lambda *rows, name="tuned.csv": write_table(tmp_path / name, rows)


def hipb_mm(index):
    return Dispatch("hipb_mm", index)


def test_each_row_reaches_hipb_mm_with_its_index_and_serves_no_other_kind(aiter, table):
    fp8 = shape(32, WIDE, dtype=DType.FP8_FNUZ, out=DType.BF16, scale=Scale.ROW)
    tuned = [shape(32, WIDE), shape(32, WIDE, bias=True), shape(32, WIDE, out=DType.FP32), fp8]
    rows = [row(each, "hipblaslt", 70 + number) for number, each in enumerate(tuned)]
    path = table(*rows, row(shape(64, WIDE), "hipblaslt", cu_num=80))

    assert aiter.dispatch(tuned, path) == list(map(hipb_mm, range(70, 74)))
    untuned = [shape(32, WIDE, dtype=DType.FP16), shape(64, WIDE), shape(2, 64)]
    assert aiter.dispatch(untuned, path) == [TORCH, TORCH, SKINNY]


def test_every_size_goes_to_the_row_that_it_is_padded_to(aiter, table):
    path = table(*(row(shape(m, 8192), "hipblaslt", m) for m in (4, 48, 2048, 8192)))
    sizes = range(1, 20_001)

    reached = aiter.dispatch((shape(m, 8192) for m in sizes), path)

    served = {}
    for m, each in zip(sizes, reached, strict=True):
        served.setdefault(each.index, []).append(m)
    assert served[4] == [3, 4] and served[48] == list(range(33, 49))
    assert served[2048] == list(range(1025, 2049)) and served[8192] == list(range(4097, 20_001))


def test_padding_is_fine_then_coarse(aiter):
    sizes = (1, 17, 257, 1025, 9000)
    assert aiter.padded_m(sizes, 8192, 128, level=0) == [16, 32, 288, 1088, 9088]
    assert aiter.padded_m(sizes, 8192, 128, level=1) == [1, 32, 512, 2048, 8192]
    assert aiter.padded_m([9000], 4096, 128, level=1) == [16384]


def test_shipped_tables_apply_only_while_no_other_is_named(aiter, table):
    shapes = [shape(64, WIDE), shape(128, WIDE)]

    assert [each.kernel for each in aiter.dispatch(shapes)] == ["main", "model"]
    assert aiter.dispatch(shapes, table()) == [TORCH, TORCH]


def test_merge_keeps_the_faster_of_two_rows(aiter, table):
    first = table(row(shape(32), "hipblaslt", 1, 2.0), row(shape(64), "hipblaslt", 2, 2.0))
    second = table(row(shape(32), "hipblaslt", 3, 1.0), name="second.csv")

    merged = csv.DictReader(aiter.merge(first, second).splitlines())

    assert sorted((each["M"], each["solidx"]) for each in merged) == [("32", "3"), ("64", "2")]
    assert aiter.dispatch([shape(32), shape(64)], first, second) == [hipb_mm(3), hipb_mm(2)]


def test_tables_that_would_stop_a_server_raise(aiter, table):
    ours = row(shape(32), "hipblaslt", 7)
    key = (304, 32, 64, 128, False, "torch.bfloat16", "torch.bfloat16", False)
    assert aiter.load(table(ours))[key]["solidx"] == 7

    with pytest.raises(AiterError, match=r"ValueError.*unique"):
        aiter.load(table(ours, row(shape(32), "hipblaslt", 8)))
    with pytest.raises(AiterError, match=r"TypeError.*float"):
        aiter.dispatch([shape(32)], table(ours, row(shape(64), "hipblaslt", "")))


def test_a_process_under_its_variables_gets_right_results_and_the_faults(project, tmp_path):
    libtypes = {32: "hipblaslt", 48: "asm", 14: "asm", 13: "asm"}
    rows = [row(shape(m, bias=True), libtype, cu_num=256) for m, libtype in libtypes.items()]
    aiter = install(tmp_path / "site", "gfx950", 256, main=rows, raise_at_m=[14], abort_at_m=[13])

    run = project.spawn(sys.executable, "-c", _SERVER, env=aiter.env).finish(-signal.SIGABRT)

    asm = Dispatch("gemm_a16w16_asm", kernel="theirs")
    assert aiter.calls() == [(32, hipb_mm(3)), (48, asm), (2, SKINNY), (14, asm), (13, asm)]
    assert run.stdout == "14 no kernel for it\n"


def test_gemmtune_finds_it_and_its_output_reaches_hipb_mm(project, gpus, tmp_path):
    tuned = shape(48, 512)
    project.write_shapes(tuned)
    with install(tmp_path / "site", "gfx1201", 64) as aiter:
        run = project.tune("-v", "--no-audit", on=gpus(1, arch="gfx1201"), env=aiter.env)

        assert f"merged with 8 rows of {aiter.folder}" in run.stdout
        (ours,) = project.rows()
        assert aiter.dispatch([tuned], project.output) == [hipb_mm(int(ours["solidx"]))]
