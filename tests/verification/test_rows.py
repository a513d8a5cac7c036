"""Reading and sorting rows, which needs no worker."""

import pytest

from gemmtune.cli.main import main
from gemmtune.consumers.aiter.rows import HEADER
from gemmtune.gemm import Device, Scale
from gemmtune.verification.listing import read_listing
from gemmtune.verification.triage import RowStatus, triage
from tests.support import shape

GPU = Device(0, "0000:03:00.0", "model", "gfx942", 304)
START = "M,N,K,bias,dtype,outdtype"
GENERATIONS = [
    f"{START},libtype,solidx,soltimes",
    f"{START},scaleAB,libtype,solidx,soltimes,kernelName",
    f"{START},scaleAB,cu_num,libtype,solidx,soltimes,kernelName",
    f"{START},scaleAB,cu_num,libtype,solidx,soltimes,kernelName,tflops,bw",
    f"{START},scaleAB,cu_num,libtype,solidx,splitK,soltimes,kernelName,err_ratio,tflops,bw",
    f"{START},scaleAB,cu_num,libtype,solidx,splitK,us,kernelName,err_ratio,tflops,bw",
    HEADER.removeprefix("gfx,"),
    HEADER,
]
ROW = "gfx942,304,16,64,128,False,torch.bfloat16,torch.bfloat16,False,False,hipblaslt,7,0,2.5,k"
ROW += ",0.0,0.0,0.0"
CELLS = dict(zip(HEADER.split(","), ROW.split(","), strict=True))


def text_of(header, *changes):
    rows = (CELLS | {"soltimes": "2.5"} | change for change in changes)
    return "\n".join([header, *(",".join(row[c] for c in header.split(",")) for row in rows), ""])


def judge(tmp_path, text):
    (path := tmp_path / "tuned.csv").write_text(text)
    return list(triage(read_listing(path, Scale.TENSOR).rows, "hipblaslt", GPU))


@pytest.mark.parametrize("header", GENERATIONS)
def test_every_generation_reads_as_todays_row_for_this_gpu(tmp_path, header):
    (judged,) = judge(tmp_path, text_of(header, {}))
    assert judged.status is None and judged.row.shape == shape(16)
    assert judged.row.cells == CELLS | {"kernelName": "k" * ("kernelName" in header)}


def test_resaved_file_reads_the_same_and_gets_a_warning(tmp_path):
    text = text_of(HEADER, {"solidx": "7.0", "bias": "FALSE", "dtype": "bf16"})
    (judged,) = judge(tmp_path, text.replace(",", ";").replace("2.5", "2,5"))
    assert judged.row.cells == CELLS
    assert "bare commas" in read_listing(tmp_path / "tuned.csv", Scale.TENSOR).notices[0]


@pytest.mark.parametrize(
    ("header", "change", "reason"),
    [
        (HEADER, {"libtype": "asm"}, "libtype asm"),
        (HEADER, {"gfx": "gfx950"}, "for gfx950 with 304 CUs"),
        (GENERATIONS[2], {"cu_num": "256"}, "for gfx950 with 256 CUs"),
        (HEADER, {"solidx": "-1"}, "the library's default"),
        (HEADER, {"dtype": "torch.int8"}, "int8"),
    ],
)
def test_row_that_this_gpu_cannot_judge_is_not_checked(tmp_path, header, change, reason):
    (judged,) = judge(tmp_path, text_of(header, change))
    assert judged.status is RowStatus.NOT_CHECKED and reason in judged.reason


@pytest.mark.parametrize(
    ("header", "change", "status"),
    [
        (HEADER, {"libtype": "asm"}, RowStatus.BAD),
        (HEADER, {}, RowStatus.NOT_CHECKED),
        (GENERATIONS[2], {"solidx": "8"}, RowStatus.NOT_CHECKED),
    ],
)
def test_repeated_key_is_bad_where_aiter_refuses_it(tmp_path, header, change, status):
    assert [each.status for each in judge(tmp_path, text_of(header, change, {}))] == [
        status,
        None,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ": is empty"),
        ("hello\n", ':1: found "hello"'),
        (text_of(START, {}), ":1: there is no column libtype or solidx"),
        (text_of(f"{HEADER},solidx", {}), ":1: the header has the column solidx twice"),
        (text_of(HEADER, {}, {"solidx": ""}), ":3: solidx is empty"),
        (text_of(HEADER, {"gfx": ""}), ":2: gfx is empty"),
        (text_of(HEADER, {"libtype": "hipblaslt."}), ':2: libtype is "hipblaslt."'),
        (text_of(HEADER, {"K": "40 96"}), ':2: K is "40 96"'),
        (text_of(HEADER, {})[:-20], ":2: "),
    ],
)
def test_bad_file_is_refused_with_its_line_and_cause(tmp_path, capsys, text, message):
    (path := tmp_path / "tuned.csv").write_text(text)
    assert main(["verify", str(path)]) == 2 and f"{path}{message}" in capsys.readouterr().err


@pytest.mark.parametrize("target", [None, "tuned.csv", "link.csv", ".", "absent/new.csv"])
def test_fix_needs_a_target_other_than_the_file(tmp_path, capsys, target):
    (path := tmp_path / "tuned.csv").write_text(text_of(HEADER, {}))
    (tmp_path / "link.csv").symlink_to(path)
    to = ["--to", str(tmp_path / target)] if target else []
    assert main(["verify", str(path), "--fix", *to]) == 2 and "--to" in capsys.readouterr().err
