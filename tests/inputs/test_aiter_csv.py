import gzip
import os
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmtune.errors import InputError
from gemmtune.gemm import DType, Scale, Shape
from gemmtune.inputs.aiter_csv import read_shapes
from gemmtune.inputs.text import MAX_FILE_BYTES
from tests.inputs.real_files import real_aiter_file

CLEAN = """\
M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle
16,128,4096,True,torch.bfloat16,torch.float32,False,False
1,7168,512,False,torch.float8_e4m3fnuz,torch.bfloat16,True,True
"""
SHAPES = [
    Shape(16, 128, 4096, DType.BF16, DType.FP32, bias=True),
    Shape(1, 7168, 512, DType.FP8_FNUZ, DType.BF16, scale=Scale.TENSOR, preshuffled=True),
]
PLAIN = Shape(1, 2, 3, DType.BF16, DType.BF16)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="untuned.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def refusal(*paths):
    with pytest.raises(InputError) as caught:
        read_shapes(paths)
    return str(caught.value)


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


RESAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "cp1252": ("# Größen\n" + CLEAN).encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": each_line(lambda line: f" {line.replace(',', ' , ')}\t"),
    "quoted and padded": each_line(lambda line: '"' + line.replace(",", '" , "') + '" '),
    "blank lines and comments": each_line(lambda line: f"\n,,,\n# 1,2,3\n{line}"),
    "title": "Shapes of 2025-08-14, by M, N and K\n" + CLEAN,
    "upper case": CLEAN.upper(),
    "snake case": CLEAN.replace("outdtype", "out_dtype").replace("scaleAB", "scale_ab"),
    "columns reversed": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "trailing commas": each_line(lambda line: line + ",,"),
    "cat with marks and titles": ("My shapes\n" + CLEAN).encode("utf-8-sig") * 2,
    "cat without a final newline": CLEAN.rstrip() * 2,
}


@pytest.mark.parametrize("form", RESAVED)
def test_list_as_people_save_it_gives_the_same_shapes(form):
    assert read_shapes([saved(RESAVED[form])]) == SHAPES


def test_header_of_another_generation_applies_to_the_rows_under_it():
    assert read_shapes([saved(CLEAN + "dtype;K;N;M\nbf16;3;2;1\n")]) == [*SHAPES, PLAIN]


@pytest.mark.parametrize("cell", ["", "None"])
def test_unset_outdtype_is_the_dtype(cell):
    assert read_shapes([saved(f"M,N,K,dtype,outdtype\n1,2,3,bf16,{cell}")]) == [PLAIN]


def test_scale_applies_only_to_scaled_rows():
    expected = [SHAPES[0], replace(SHAPES[1], scale=Scale.ROW)]
    assert read_shapes([saved(CLEAN)], Scale.ROW) == expected


def test_files_are_merged_in_order_without_repeats():
    first = saved("M,N,K,dtype\n1,2,3,bf16\n1.0,2,3,bfloat16\n", "first.csv")
    assert read_shapes([first, saved(CLEAN), first]) == [PLAIN, *SHAPES]


def test_pipe_is_read():
    reading, writing = os.pipe()
    os.write(writing, CLEAN.encode())
    os.close(writing)
    try:
        assert read_shapes([Path(f"/dev/fd/{reading}")]) == SHAPES
    finally:
        os.close(reading)


def test_bad_lines_of_all_files_are_reported_together():
    first = saved("# note\r\nM,N,K,dtype\r\n\r\n1,2,40 96,bf16\r\n1,2,3,bf16\r\n,2,3,bf16")
    second = saved("M,N,K,dtype\n1,2,\x1b[2J,bf16\n", "second.csv")
    assert refusal(first, Path("absent.csv"), second).splitlines() == [
        'untuned.csv:4: K is "40 96"; expected a positive whole number',
        "untuned.csv:6: M is empty; expected a positive whole number",
        "absent.csv: no such file",
        'second.csv:2: K is "\\x1b[2J"; expected a positive whole number',
    ]


def test_long_report_ends_with_a_count():
    lines = refusal(saved("M,N,K,dtype\n" + "0,2,3,bf16\n" * 25)).splitlines()
    assert lines[20:] == ["... and 5 more"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "untuned.csv: is empty"),
        ("M,N,K,dtype\n", "untuned.csv: no shapes"),
        ("1,2,3,bf16\n", ':1: found "1,2,3,bf16"; expected a header'),
        ("1,2,3,bf16\n" + CLEAN, ':1: "1,2,3,bf16" is above the header'),
        ("M,N,K\n1,2,3\n", ":1: the header has no dtype column"),
        ("M,N,K,q_dtype_w\n1,2,3,torch.int8\n", ":1: the header has no dtype column"),
        ("M,N,K,dtype,m\n1,2,3,bf16,4\n", "column M twice"),
        ("M,N,K,dtype,outtype\n1,2,3,bf16,fp32\n", '"outtype" looks like outdtype'),
        ("M,N,K,dtype,has_bias\n1,2,3,bf16,1\n", '"has_bias" looks like bias'),
        ("M,N,K,dtype,bias\n1,2,3,bf16\n", "has 4 cells; expected 5"),
        ("dtype,M,N,K\nbf16,1,2,4,096\n", "has 5 cells; expected 4"),
        ('M,N,K,dtype\n1,2,"40"96,bf16\n', ":2: cannot be split"),
        ("M,N,K,dtype\n#REF!,2,3,bf16\n", ':2: M is "#REF!"'),
        (CLEAN + "32\n" + CLEAN, ':4: "32" has 1 cell;'),
        (gzip.compress(CLEAN.encode(), mtime=0), "gzip"),
        (b"PK\x03\x04\x14\x00", "spreadsheet"),
        (b"\x7fELF\x02\x00\x00", "binary"),
        (CLEAN.encode("utf-16")[:-1], "damaged utf-16"),
    ],
)
def test_refusal_names_the_cause(content, message):
    assert message in refusal(saved(content))


def test_folder_and_unreadable_path_are_refused(tmp_path):
    assert "is a folder" in refusal(tmp_path)
    assert "cannot be read: Not a directory" in refusal(saved(CLEAN) / "inside.csv")


def test_file_past_the_size_limit_is_refused():
    os.truncate(saved(CLEAN), MAX_FILE_BYTES + 1)
    assert "limit of 64 MiB" in refusal(Path("untuned.csv"))


def test_cell_is_never_evaluated():
    assert "dtype is" in refusal(saved("M,N,K,dtype\n1,2,3,__import__('os').mkdir('ran')\n"))
    assert not Path("ran").exists()


def test_damaged_list_gives_shapes_or_a_printable_refusal():
    @settings(derandomize=True, database=None, deadline=None, max_examples=300)
    @given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(',;\t"\n\r #MK0.\x1b\x85'))
    def check(start, length, noise):
        path = saved(CLEAN[:start] + noise + CLEAN[start + length :])
        try:
            assert read_shapes([path])
        except InputError as error:
            for line in str(error).split("\n"):
                assert line.isprintable() and line.startswith(("untuned.csv:", "... and"))

    check()


@pytest.mark.parametrize(
    ("name", "distinct_shapes"),
    [
        ("bf16_untuned_gemm.csv", 442),
        ("bf16_tuned_gemm.csv", 232),
        ("llama70B_untuned_gemm_bf16.csv", 156),
        ("gptoss_bf16_untuned_gemm.csv", 89),
        ("dsv3_bf16_untuned_gemm.csv", 58),
        ("tuned_gemm_2025-08.csv", 226),
    ],
)
def test_aiters_own_lists_are_read_whole(name, distinct_shapes):
    assert len(read_shapes([real_aiter_file(name)])) == distinct_shapes


@pytest.mark.parametrize(
    "name", ["a8w8_untuned_gemm.csv", "a8w8_blockscale_untuned_gemm_ds_v3.csv"]
)
def test_aiters_quantised_lists_get_one_message_on_the_missing_dtype(name):
    (message,) = refusal(real_aiter_file(name)).splitlines()
    assert ":1: the header has no dtype column" in message
