"""Parses a file that is one JSON object."""

import json
from pathlib import Path

from gemmtune.errors import InputError


def parse_object(path: Path, text: str) -> dict[str, object]:
    """Returns the object in `text`, or raises an InputError that names `path` and the cause."""
    try:
        values = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: is not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply") from None
    except ValueError:
        raise InputError(f"{path}: has a number with too many digits") from None
    if not isinstance(values, dict):
        raise InputError(f"{path}: expected a JSON object")
    return values
