"""What the commands print and write, in a form that holds on any machine.

The tests call this with today's package. `regenerate` runs it with the released one:

    python -m tests.released.observe FIXTURES SCRATCH
"""

import hashlib
import json
import os
import re
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from html import unescape
from io import StringIO
from pathlib import Path
from unittest.mock import patch

from gemmtune.cli.main import main
from tests.released import OUTPUTS

_TENSILE_NAME = re.compile(r"Cijk_\w+")
_REPORT_PARTS = re.compile(r"<(tr|pre|figure|div(?= id=\"summary\"))\b[^>]*>(.*?)</\1>", re.DOTALL)


class Copy:
    """A fixture, copied so that commands may write beside it."""

    def __init__(self, fixture: Path, folder: Path) -> None:
        shutil.copytree(fixture, folder)
        self.folder = folder.resolve()
        self.output = self.folder / "tuned.csv"
        # An empty package hides any aiter that this machine has, which would change the exports.
        for package in ("aiter", "sglang"):
            (self.folder / "site" / package).mkdir(parents=True, exist_ok=True)
            (self.folder / "site" / package / "__init__.py").touch()

    def gemmtune(self, *arguments: object) -> str:
        with (
            patch.dict(os.environ, XDG_STATE_HOME=str(self.folder / "state")),
            patch.object(sys, "path", [str(self.folder / "site"), *sys.path]),
            redirect_stdout(StringIO()) as printed,
            redirect_stderr(printed),
        ):
            status = main(list(map(str, arguments)))
        assert status == 0, printed.getvalue()
        return self._portable(printed.getvalue())

    def observe_output(self) -> dict[str, object]:
        seen = {
            "status": self.gemmtune("status", self.output).splitlines(),
            "status --json": json.loads(self.gemmtune("status", self.output, "--json")),
            **self.observe_quarantine(self.output),
            "export": self.gemmtune("export", self.output).splitlines(),
        }
        seen["exported files"] = self._exported_files()
        self.gemmtune("report", self.output)
        return seen | {"report": self._report()}

    def observe_quarantine(self, *output: Path) -> dict[str, object]:
        """Without an output, the faults that the machine remembers."""
        return {
            "quarantine": self.gemmtune("quarantine", *output).splitlines(),
            "quarantine --json": json.loads(self.gemmtune("quarantine", *output, "--json")),
        }

    def release_last_entry(self, *output: Path) -> None:
        """Opens the journal for writing, even where nothing is in quarantine."""
        entries = self.observe_quarantine(*output)["quarantine --json"]
        self.gemmtune("quarantine", *output, "--release", entries[-1]["id"] if entries else "all")

    def _exported_files(self) -> dict[str, object]:
        """A file that equals an earlier one, as TunableOp's copies do, is given by that name."""
        files, first_names = {}, {}
        for path in sorted(Path(f"{self.output}.exports").glob("*")):
            text = self._portable(path.read_text())
            first_name = first_names.setdefault(text, path.name)
            files[path.name] = text.split("\n") if first_name == path.name else first_name
        return files

    def _report(self) -> list[str]:
        """The text of its summary, charts, table rows and evidence, without the markup."""
        page = self._portable(Path(f"{self.output}.report.html").read_text(encoding="utf-8"))
        texts = (re.sub(r"(<[^>]*>)+", "|", part) for _, part in _REPORT_PARTS.findall(page))
        return [line for text in texts for line in unescape(text).splitlines()]

    def _portable(self, text: str) -> str:
        """Tensile's names are 500 characters each, so a digest stands for them."""
        return _TENSILE_NAME.sub(
            lambda name: f"Cijk_{hashlib.sha256(name[0].encode()).hexdigest()[:10]}",
            text.replace(str(self.folder), "FOLDER"),
        )


def _record(fixtures: Path, scratch: Path) -> None:
    for name in OUTPUTS:
        copy = Copy(fixtures / name, scratch / name)
        before = copy.observe_output()
        copy.release_last_entry(copy.output)
        _write_expected(fixtures / name, before, copy.observe_output())
    copy = Copy(fixtures / "remembered", scratch / "remembered")
    before = copy.observe_quarantine()
    copy.release_last_entry()
    _write_expected(fixtures / "remembered", before, copy.observe_quarantine())


def _write_expected(fixture: Path, before: dict, after: dict) -> None:
    changed = {command: seen for command, seen in after.items() if seen != before[command]}
    parts = {"as written": before, "changed by a release": changed}
    (fixture / "expected.json").write_text(json.dumps(parts, indent=0) + "\n")


if __name__ == "__main__":
    _record(*map(Path, sys.argv[1:]))
