"""aiter's own CSV files, read in place: they are not ours to copy into the project."""

from pathlib import Path

import pytest

_FOLDER = Path(__file__).resolve().parents[3] / "shared" / "data" / "aiter"


def real_aiter_file(name: str) -> Path:
    if not (_FOLDER / name).exists():
        pytest.skip(f"aiter's {name} is not beside this checkout")
    return _FOLDER / name
