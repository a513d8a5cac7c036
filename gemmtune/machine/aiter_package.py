"""Finds an installed aiter without importing it, which would start a GPU runtime."""

import hashlib
import os
from importlib.util import find_spec
from pathlib import Path

from gemmtune.text.decoding import read_bytes

TIME_AITER_VARIABLE = "GEMMTUNE_TIME_AITER"


def package_with(name: str, content: str) -> Path | None:
    spec = find_spec(name)
    folders = map(Path, spec.submodule_search_locations or ()) if spec else ()
    return next((folder for folder in folders if (folder / content).exists()), None)


def aiter_folder() -> Path | None:
    """An unrelated package has the same name, so the name alone is not enough."""
    return package_with("aiter", "tuned_gemm.py")


def shipped_tables(aiter: Path) -> list[Path]:
    configs = aiter / "configs"
    main = (configs / name for name in ("bf16_tuned_gemm.csv", "tuned_gemm.csv"))
    found = [*main, *sorted(configs.glob("model_configs/*bf16_tuned_gemm*.csv"))]
    return [path for path in found if path.is_file() and "untuned" not in path.name]


def tables_fingerprint(aiter: Path) -> str:
    """Equal as long as aiter makes the same choices."""
    digest = hashlib.sha256()
    for path in (aiter / "tuned_gemm.py", *shipped_tables(aiter)):
        digest.update(read_bytes(path))
    return digest.hexdigest()[:16]


def is_timing_wanted() -> bool:
    return os.environ.get(TIME_AITER_VARIABLE) != "0"
