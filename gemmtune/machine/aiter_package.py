"""Finds an installed aiter without importing it, which would start a GPU runtime."""

import hashlib
import os
from importlib.util import find_spec
from pathlib import Path

from gemmtune.text.decoding import read_bytes

TIME_AITER_VARIABLE = "GEMMTUNE_TIME_AITER"


def package_with(name: str, content: str) -> Path | None:
    """Returns the folder of the installed package of that name, if it holds the file `content`."""
    spec = find_spec(name)
    if spec is None or spec.submodule_search_locations is None:
        return None
    for folder in spec.submodule_search_locations:
        if Path(folder, content).exists():
            return Path(folder)
    return None


def aiter_folder() -> Path | None:
    """Returns the folder of ROCm's aiter, which shares its name with an unrelated package."""
    return package_with("aiter", "tuned_gemm.py")


def shipped_tables(aiter: Path) -> list[Path]:
    """Returns the tuned bf16 tables that come with aiter."""
    configs = aiter / "configs"
    found = [configs / "bf16_tuned_gemm.csv", configs / "tuned_gemm.csv"]
    found += sorted(configs.glob("model_configs/*bf16_tuned_gemm*.csv"))
    return [path for path in found if path.is_file() and "untuned" not in path.name]


def tables_fingerprint(aiter: Path) -> str:
    """Returns a digest that stays the same as long as aiter makes the same choices."""
    digest = hashlib.sha256()
    for path in (aiter / "tuned_gemm.py", *shipped_tables(aiter)):
        digest.update(read_bytes(path))
    return digest.hexdigest()[:16]


def is_timing_wanted() -> bool:
    """Says whether aiter's own choices are to be timed, which the user can turn off."""
    return os.environ.get(TIME_AITER_VARIABLE) != "0"
