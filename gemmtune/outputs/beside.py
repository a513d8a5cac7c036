"""The folder of exports beside a run's CSV, which follows the journal."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gemmtune.errors import GemmtuneError
from gemmtune.journal.state import State
from gemmtune.outputs import aiter_export, hipblaslt_override, tunableop, vllm_legacy
from gemmtune.outputs.delivery import deliver, is_current, keys_at, paths_of
from gemmtune.outputs.export import Export, Format, Terms

_MODULES = (aiter_export, tunableop, hipblaslt_override, vllm_legacy)
FORMATS: dict[str, Format] = {module.FORMAT.name: module.FORMAT for module in _MODULES}


@dataclass(frozen=True)
class Offer:
    """One format's place in the folder, and what belongs there."""

    kind: Format
    path: Path  # as the consumer is told it
    files: list[Path]
    export: Export | str  # or why there is none

    def obstacle(self) -> str | None:
        """Why the files are not what they should be."""
        if isinstance(self.export, str):
            return self.export
        for path in () if self.export.is_the_output else self.files:
            if not is_current(self.export, path):
                if keys_at(self.kind, path) is None:
                    return f"{path} is no such export, and was left alone; move it away"
                return f"{path} could not be written; `gemmtune export` will say why"
        return None


def exports_folder(output: Path) -> Path:
    """Not loose files, which aiter's globs would take for tables if OUT lay among its own."""
    return Path(f"{output}.exports")


def offers(state: State, terms: Terms) -> list[Offer]:
    found = []
    for kind in FORMATS.values():
        path, files = exports_folder(terms.output) / kind.file_name, []
        export: Export | str
        try:
            files = paths_of(kind, path, state)
            export = kind.render(state, terms)
            path = terms.output if export.is_the_output else path
        except (GemmtuneError, OSError) as error:
            export = str(error)
        found.append(Offer(kind, path, files, export))
    return found


def refresh(state: State, terms: Terms) -> list[str]:
    """Needs the run's lock. Returns its errors, since they must cost no other file its update."""
    return put_in_place(offers(state, terms))


def put_in_place(found: list[Offer]) -> list[str]:
    """`refresh`, for a caller that has the offers already."""
    errors = []
    for offer in found:
        for path in offer.files:
            try:
                if not _holds(path, offer.export) and keys_at(offer.kind, path) is not None:
                    _replace_or_remove(offer.export, path)
            except (GemmtuneError, OSError) as error:
                errors.append(str(error))
    return errors


def _holds(path: Path, export: Export | str) -> bool:
    return isinstance(export, Export) and not export.is_the_output and is_current(export, path)


def _replace_or_remove(export: Export | str, path: Path) -> None:
    """An old file may name a kernel that has faulted since, so none is better."""
    if isinstance(export, str) or export.is_the_output:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        return
    try:
        deliver(export, path, is_locked=True)
    except (GemmtuneError, OSError):
        with suppress(OSError):
            path.unlink()
        raise
