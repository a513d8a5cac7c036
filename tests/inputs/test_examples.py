"""`example:NAME` names one of the lists in shapes/."""

from pathlib import Path

import gemmtune
from tests.inputs.sources import REPOSITORY, read, refusal, saved
from tests.support import shape

LISTS = {
    path.name.removesuffix("_untuned.csv"): path
    for path in sorted((REPOSITORY / "shapes").glob("*.csv"))
}


def test_every_list_in_shapes_is_an_example():
    assert len(LISTS) >= 8
    for name, path in LISTS.items():
        assert read(Path(f"example:{name}")) == read(path)


def test_unknown_example_gets_all_the_names():
    assert refusal(Path("example:router")) == (
        f"example:router: no such file or example; the examples are {', '.join(LISTS)}"
    )


def test_real_file_wins_over_the_example_of_its_name():
    path = saved("M,N,K,dtype\n1,2,3,bf16\n", "example:qwen3_32b_tp8")
    assert read(path).shapes == (shape(1, 2, 3),)


def test_python_call_names_its_output_after_the_list():
    table = gemmtune.tune("example:llama3.1_70b_tp8", dry_run=True)
    assert len(table) == 267
    assert table.attrs["output"] == str(Path.cwd() / "tuned/llama3.1_70b_tp8_tuned.csv")
