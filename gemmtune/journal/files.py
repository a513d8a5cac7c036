"""The files that lie beside an output."""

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
