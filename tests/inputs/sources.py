"""Saves a source in the test's own folder, and reads it."""

from pathlib import Path

import pytest

from gemmtune.errors import InputError
from gemmtune.inputs.read_options import ReadOptions
from gemmtune.inputs.workload import read_workload

REPOSITORY = Path(__file__).resolve().parents[2]


def saved(content, name="untuned.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def read(*paths, gfx=None, **options):
    return read_workload(paths, ReadOptions(**options), gfx)


def refusal(*paths, **options):
    with pytest.raises(InputError) as caught:
        read(*paths, **options)
    return str(caught.value)


_FIELDS = {
    **{"m": 128, "n": 16, "k": 4096, "lda": 4096, "ldb": 4096, "ldc": 128, "ldd": 128},
    **{f"stride_{name}": 0 for name in "abcd"},
    **{"alpha": "1.000000", "beta": "0.000000", "transA": "T", "transB": "N", "batch_count": 1},
    **{f"{name}_type": "bf16_r" for name in "abcd"},
    **{"bias_type": "f32_r", "compute_type": "f32_r", "solution_index": -7},
}


def command(**changes):
    """A line of hipBLASLt's log with mask 32. True stands for a flag with no value."""
    flags = (
        f"{'-' if len(name) == 1 else '--'}{name} {'' if value is True else value}"
        for name, value in (_FIELDS | changes).items()
    )
    return f"hipblaslt-bench --api_method c {' '.join(flags)} \n"


def summary(call_count=1, **changes):
    """The same with mask 64."""
    pairs = (
        f"{name.upper() if len(name) == 1 else name}: {'true' if value is True else value}"
        for name, value in (_FIELDS | {"compute_type": "c_f32_r"} | changes).items()
    )
    return f"- {{ function: matmul, {', '.join(pairs)}, call_count: {call_count} }}\n"
