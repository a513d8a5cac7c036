"""Where an output lies, and the files beside it."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gemmtune.errors import InputError

_JOURNAL_SUFFIX = ".journal.jsonl"


@dataclass(frozen=True)
class RunFiles:
    """The paths of one output: its tuned CSV, and the files beside it."""

    output: Path

    @classmethod
    def of(cls, path: Path) -> "RunFiles":
        """Takes the output's path or its journal's. Two names for one file share one lock."""
        return cls(Path(str(resolved(path)).removesuffix(_JOURNAL_SUFFIX)))

    @cached_property
    def journal(self) -> Path:
        return self._beside(_JOURNAL_SUFFIX)

    @property
    def lock(self) -> Path:
        return self._beside(".lock")

    @property
    def holder(self) -> Path:
        return self._beside(".lock.holder")

    @property
    def logs(self) -> Path:
        return self._beside(".logs")

    @property
    def aiter_lists(self) -> Path:
        return self._beside(".aiter_lists")

    def _beside(self, suffix: str) -> Path:
        return Path(f"{self.output}{suffix}")


def expanded(path: Path) -> Path:
    """Returns a path of the user's with `~` expanded."""
    try:
        return path.expanduser()
    except RuntimeError:
        raise InputError(f"{path}: there is no home folder {path.parts[0]}") from None


def resolved(path: Path) -> Path:
    """Returns a path of the user's without `~` and symbolic links. It need not exist."""
    real = Path(os.path.realpath(expanded(path)))
    if any(map(os.path.islink, (real, *real.parents))):
        raise InputError(f"{path}: its symbolic links form a loop")
    return real


def has_extension(path: Path) -> bool:
    return bool(re.fullmatch(r"\.[A-Za-z]+", path.suffix))


def default_output(first_input: Path) -> Path:
    """Returns the output for a run with no -o, which is named after its first input."""
    # The dot in a folder or a Hugging Face id like Llama-3.1-70B starts no extension.
    if first_input.is_dir():
        stem = first_input.resolve().name
    elif first_input.exists() or has_extension(first_input):
        stem = first_input.stem
    else:
        stem = first_input.name
    name = stem.replace("untuned", "tuned") if "untuned" in stem else f"{stem}_tuned"
    return Path("tuned") / f"{name}.csv"
