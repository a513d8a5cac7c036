"""Short tables and noisy logs, which a guess by language gets wrong, are decoded exactly."""

import io
from pathlib import Path

import pytest

from gemmtune.text.decoding import BLOCK_BYTES, decode_lines, stream_lines

TABLE = ["M,N,K", "1,2,3"]
WESTERN_TITLES = ["é", "Größen", "# µs ±5 % \u2013 “ok” €", ",,,,", "\x1b[1;36m(Worker)\x1b[0m"]
OTHER_TITLES = ["形状", "# Размеры", "🚀 go", "50%|█████▌    |"]


def whole(content):
    return decode_lines(Path("file"), content)


def streamed(content):
    file = io.BytesIO(content)
    return list(stream_lines(file, file.read(BLOCK_BYTES)))


both_ways = pytest.mark.parametrize("lines_of", [whole, streamed])


@both_ways
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_comes_back_exactly(lines_of, encoding):
    titles = WESTERN_TITLES if encoding == "cp1252" else WESTERN_TITLES + OTHER_TITLES
    for title in titles:
        for lines in ([title, *TABLE], [*TABLE, title]):
            assert lines_of("\r\n".join(lines).encode(encoding)) == lines


@both_ways
@pytest.mark.parametrize("encoding", ["gbk", "cp932", "cp1251", "utf-16-le", "utf-16-be"])
def test_title_in_an_encoding_that_nothing_declares_leaves_the_rows_whole(lines_of, encoding):
    assert lines_of("\n".join(["# Размеры", *TABLE]).encode(encoding))[1:] == TABLE


@both_ways
def test_files_of_two_encodings_joined_by_cat_are_read(lines_of):
    content = "M,N,K\n".encode("utf-8-sig") + "# Größen".encode("cp1252")
    assert lines_of(content) == ["M,N,K", "# Größen"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(4))
def test_long_stream_keeps_its_lines_wherever_the_first_block_ends(encoding, shift):
    lines = ["x" * shift + "🚀" * (BLOCK_BYTES // 4), *TABLE * 200_000]
    assert streamed("\n".join(lines).encode(encoding))[1:] == lines[1:]
