"""Where an output lies, and the files beside it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_JOURNAL_SUFFIX = ".journal.jsonl"


@dataclass(frozen=True)
class RunFiles:
    output: Path

    @classmethod
    def of(cls, path: Path) -> "RunFiles":
        """From the output's path or its journal's. Two names for one file share one lock."""
        resolved = path.expanduser().resolve()
        return cls(Path(str(resolved).removesuffix(_JOURNAL_SUFFIX)))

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

    def _beside(self, suffix: str) -> Path:
        return Path(f"{self.output}{suffix}")


def default_output(first_input: Path) -> Path:
    # The dot in a folder like Llama-3.1-70B starts no extension.
    stem = first_input.resolve().name if first_input.is_dir() else first_input.stem
    name = stem.replace("untuned", "tuned") if "untuned" in stem else f"{stem}_tuned"
    return Path("tuned") / f"{name}.csv"
