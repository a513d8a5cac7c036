"""Finds the shape lists that ship with gemmtune, which a user names as `example:NAME`."""

import os
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.journal.files import default_output
from gemmtune.text.errors import printable

PREFIX = "example:"

# In a checkout this is a link to shapes/. A wheel holds copies of the lists in its place.
_FOLDER = Path(__file__).with_name("example_lists")
_SUFFIX = "_untuned.csv"


def example_lists() -> dict[str, Path]:
    """Returns the file of each example list, by its name."""
    return {path.name.removesuffix(_SUFFIX): path for path in sorted(_FOLDER.glob(f"*{_SUFFIX}"))}


def resolve_example(source: Path) -> Path:
    """Returns the file that `example:NAME` stands for, and any other source as it is.

    A real file of that name wins.
    """
    if not str(source).startswith(PREFIX) or os.path.lexists(source):
        return source
    lists = example_lists()
    name = str(source).removeprefix(PREFIX)
    if name not in lists:
        raise InputError(
            f"{printable(str(source))}: no such file or example; "
            f"the examples are {', '.join(lists)}"
        )
    return lists[name]


def default_output_for(first_source: Path) -> Path:
    """Returns the output of a run that names none. An example's is named after its file."""
    return default_output(resolve_example(first_source))
