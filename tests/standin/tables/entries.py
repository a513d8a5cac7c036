"""Solutions as Tensile stores them, each with the sizes at which it is the library's pick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

Record = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    solution: Record
    # Sizes are the library's (m, n, batch, k). getAllAlgos omits a solution that has none.
    exact_sizes: tuple[list[int], ...] = ()
    grid_sizes: tuple[list[int], ...] = ()


def read_table(path: Path) -> Record:
    return msgspec.msgpack.decode(path.read_bytes())


def write_table(path: Path, content: object) -> None:
    path.write_bytes(msgspec.msgpack.encode(content))
