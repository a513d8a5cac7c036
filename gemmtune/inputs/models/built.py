"""Asks transformers, in a child process, which matrices a model has."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from enum import Enum
from importlib.util import find_spec
from pathlib import Path

import msgspec

import gemmtune
from gemmtune.inputs.models.config import Config
from gemmtune.text.errors import printable

_DEADLINE_S = 300
_MAX_CAUSE_CHARACTERS = 300
_VARIABLES = {"HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
# Where the package `kernels` can be imported, merely importing some models loads code from the hub.
_PROGRAM = (
    "import sys; sys.modules['kernels'] = None; "
    "from gemmtune.inputs.models.meta_device import main; main()"
)


class Kind(Enum):
    """This says what a weight is for, and in which order its sizes are stored."""

    LINEAR = "linear"  # [n, k]
    TRANSPOSED = "transposed"  # [k, n]
    ROUTER = "router"
    LOGITS = "logits"
    EXPERTS = "experts"  # one matrix of each expert, stacked


@dataclass(frozen=True)
class Matrix:
    """This is one weight of a model that transformers has built."""

    module: str
    sizes: tuple[int, ...]
    kind: Kind
    bias: bool = False
    head_size: int = 0  # of the attention that it is part of


@dataclass(frozen=True)
class Built:
    """This is the child's answer: the model's class, its settings and its weights."""

    class_name: str
    version: str  # of transformers
    settings: dict[str, bool | int | str]  # of the language model, with transformers' defaults
    matrices: tuple[Matrix, ...]


def build_in_child(config: Config) -> Built:
    """Builds the model of a config in a child process, or raises a ValueError that says why not."""
    if not find_spec("transformers"):
        raise ValueError("transformers, which could derive its layers, is not installed")
    try:
        child = subprocess.run(
            [sys.executable, "-c", _PROGRAM],
            input=json.dumps(config.values).encode(),
            capture_output=True,
            # Python imports from its working folder, and the user's may hold a model's code.
            cwd=Path(gemmtune.__file__).parents[1],
            env=os.environ | _VARIABLES,
            timeout=_DEADLINE_S,
        )
    except subprocess.TimeoutExpired:
        raise ValueError(f"transformers did not build it within {_DEADLINE_S} s") from None
    try:
        answer: Built | str = msgspec.json.decode(
            child.stdout.rpartition(b"\n")[2], type=Built | str
        )
    except msgspec.DecodeError:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        answer = f"transformers ended with status {child.returncode}: {last_line}"
    if isinstance(answer, str):
        raise ValueError(printable(answer[:_MAX_CAUSE_CHARACTERS]))
    return answer
