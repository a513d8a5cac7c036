"""Replaces this process with COMMAND, in an environment where libhipblaslt finds the stand-in."""

import os
import sys
import tempfile
from pathlib import Path

from .build import StandinUnavailable, ensure_built, ensure_tables
from .options import parse, variables


def main() -> None:
    options = parse(sys.argv[1:])
    try:
        standin = ensure_built(options.suite)
        tables_dir = ensure_tables(options.arch, options.suite, options.tables)
    except StandinUnavailable as reason:
        sys.exit(f"stand-in: {reason}")

    state_dir = (options.state or Path(tempfile.mkdtemp(prefix="standin-"))).absolute()
    state_dir.mkdir(parents=True, exist_ok=True)
    (state_dir / "events.jsonl").touch()

    environment = {k: v for k, v in os.environ.items() if not k.startswith("STANDIN_")}
    environment |= variables(options, state_dir)
    environment["HIPBLASLT_TENSILE_LIBPATH"] = str(tables_dir)
    environment["LD_LIBRARY_PATH"] = _put_first(standin.library_dir, "LD_LIBRARY_PATH")
    environment["PATH"] = _put_first(Path(sys.executable).parent, "PATH")
    try:
        os.execvpe(options.command[0], options.command, environment)
    except OSError as error:
        sys.exit(f"stand-in: cannot run {options.command[0]}: {error.strerror}")


def _put_first(folder: Path, variable: str) -> str:
    return os.pathsep.join(filter(None, (str(folder), os.environ.get(variable))))


if __name__ == "__main__":
    main()
