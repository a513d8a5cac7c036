"""Imitations of what `tests/real_aiter` cannot show. Use that wherever it will do.

Its one release is neither among the oldest, which have no variable, nor among the latest, which
key on `gfx` and `bpreshuffle`. And `tests/gpu` runs on a machine that cannot download it.
"""

from collections.abc import Callable
from pathlib import Path

import pandas

from tests.real_aiter.tables import write_table

_LATEST_KEY = [
    *("gfx", "cu_num", "M", "N", "K"),
    *("bias", "dtype", "outdtype", "scaleAB", "bpreshuffle"),
]
_LATEST_TUNED_GEMM = f"""
import os, types, torch

def keyed(table):
    return table.set_index({_LATEST_KEY})

def mm(inp, weights, bias=None, otype=None, scale_a=None, scale_b=None):
    assert "AITER_CONFIG_GEMM_BF16" not in os.environ
    if inp.shape[0] == 14:
        raise RuntimeError("no kernel for it")
    return torch.nn.functional.linear(inp, weights, bias).to(otype)

tgemm = types.SimpleNamespace(mm=mm)
"""


def install_latest(site: Path, rows=()) -> Path:
    """As from v0.1.16. Its `tgemm.mm` calls torch, and raises at M=14."""
    write_table(site / "aiter/configs/bf16_tuned_gemm.csv", rows)
    return _write_modules(site, _LATEST_TUNED_GEMM)


def load_as_latest_does(path: Path) -> dict:
    """Each row's other eight columns by its key. Like aiter, raises if a key has two rows."""
    return pandas.read_csv(path).drop_duplicates().set_index(_LATEST_KEY).to_dict("index")


def install_oldest(site: Path, table: str) -> Path:
    """As up to v0.1.6, with this text as its one table. It cannot be run."""
    (site / "aiter/configs").mkdir(parents=True)
    (site / "aiter/configs/tuned_gemm.csv").write_text(table)
    return _write_modules(site, 'tune_path = f"{this_dir}/configs/tuned_gemm.csv"\n')


def load_as_oldest_does(aiter: Path, kernel_of_index: Callable[[int], str]) -> dict:
    """Each row's libtype and solidx by M. Asserts what would stop or misroute a server."""
    table = pandas.read_csv(aiter / "configs/tuned_gemm.csv").to_dict("records")
    for row in table:
        # Any other row takes the library of the row before it, and raises if it is the first.
        assert row["libtype"] in ("hipblaslt", "rocblas", "asm")
        assert row["libtype"] != "hipblaslt" or row["kernelName"] == kernel_of_index(row["solidx"])
    return {row["M"]: f"{row['libtype']} {row['solidx']}" for row in table}


def _write_modules(site: Path, tuned_gemm: str) -> Path:
    (site / "aiter/__init__.py").touch()
    (site / "aiter/tuned_gemm.py").write_text(tuned_gemm)
    return site / "aiter"
