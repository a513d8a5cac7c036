"""Plans and writes the folder of exports beside a run's tuned CSV."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gemmtune.consumers.consumer import Consumer, Export, ExportOptions
from gemmtune.consumers.registry import CONSUMERS
from gemmtune.errors import GemmtuneError
from gemmtune.exports.files import deliver, holds_another_file, is_current, paths_of
from gemmtune.journal.state import State


@dataclass(frozen=True)
class PlannedExport:
    """This is one format's place in the folder, and what belongs there."""

    consumer: Consumer
    path: Path  # as the consumer is told it
    files: list[Path]
    export: Export | None
    why_none: str = ""

    def obstacle(self) -> str | None:
        """Says why the files are not what they should be, if they are not."""
        if self.export is None:
            return self.why_none
        for path in self.files:
            if not is_current(self.export, path):
                if holds_another_file(self.consumer, path):
                    return f"{path} is no such export, and was left alone; move it away"
                return f"{path} could not be written; `gemmtune export` will say why"
        return None


def exports_folder(output: Path) -> Path:
    """Returns the folder that holds an output's exports.

    If they lay loose beside an output in aiter's own folder, its globs would take them for tables.
    """
    return Path(f"{output}.exports")


def plan_exports(state: State, options: ExportOptions) -> list[PlannedExport]:
    """Renders every consumer's export, and writes none."""
    found = []
    for consumer in CONSUMERS.values():
        path, files = exports_folder(options.output) / consumer.file_name, []
        try:
            files = paths_of(consumer, path, state)
            found.append(PlannedExport(consumer, path, files, consumer.render(state, options)))
        except (GemmtuneError, OSError) as error:
            found.append(PlannedExport(consumer, path, files, None, str(error)))
    return found


def write_exports(exports: list[PlannedExport]) -> list[str]:
    """Writes the exports, and returns the errors, since one must not cost the others their update.

    The caller must hold the run's lock.
    """
    errors = []
    for planned in exports:
        for path in planned.files:
            try:
                if not holds_another_file(planned.consumer, path):
                    _replace_or_remove(planned.export, path)
            except (GemmtuneError, OSError) as error:
                errors.append(str(error))
    return errors


def _replace_or_remove(export: Export | None, path: Path) -> None:
    """Writes the export or else removes the old one, which may name a kernel that is unsafe now."""
    if export is None:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        return
    try:
        deliver(export, path, is_locked=True)
    except (GemmtuneError, OSError):
        with suppress(OSError):
            path.unlink()
        raise
