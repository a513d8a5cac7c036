"""Gives checked access to a config.json. Every complaint is a ValueError that names the key."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from gemmtune.text.cells import MAX_DIMENSION
from gemmtune.text.errors import quoted

LANGUAGE_MODEL_KEYS = ("text_config", "llm_config", "language_config")


@dataclass(frozen=True)
class Config:
    """This is one object of a config.json, whose values are checked as they are read.

    A key that is null counts as absent, as it mostly does in transformers.
    """

    values: Mapping[str, object]
    prefix: str = ""  # the keys that lead here, for messages

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def with_defaults(self, defaults: Mapping[str, object]) -> "Config":
        absent = {key: value for key, value in defaults.items() if not self.has(key)}
        return Config({**self.values, **absent}, self.prefix)

    def first_of(self, *keys: str) -> str:
        """Returns the first of the keys that the config has, or else the very first.

        Versions of transformers save some settings under different names.
        """
        return next(filter(self.has, keys), keys[0])

    def size(self, key: str, default: int | None = None) -> int:
        """Returns a positive whole number. Without a default, the key must be there."""
        if default is not None and not self.has(key):
            return default
        return self._whole(key, self.values.get(key), 1)

    def count(self, key: str) -> int:
        """Returns a whole number that may be 0, as it is when the key is absent."""
        return self._whole(key, self.values[key], 0) if self.has(key) else 0

    def counts(self, key: str) -> list[int]:
        return [self._whole(key, value, 0) for value in self._list(key)]

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.values[key] if self.has(key) else default
        if value not in (True, False):
            raise self.complaint(key, "true or false")
        return bool(value)

    def text(self, key: str) -> str:
        value = self.values[key] if self.has(key) else ""
        if not isinstance(value, str):
            raise self.complaint(key, "a string")
        return value

    def texts(self, key: str) -> list[str]:
        """Returns a list of strings. A lone string counts as a list of one."""
        values = [self.text(key)] if isinstance(self.values.get(key), str) else self._list(key)
        if not all(isinstance(value, str) for value in values):
            raise self.complaint(key, "a list of strings")
        return list(map(str, values))

    def section(self, key: str) -> "Config":
        """Returns the object under a key, which is empty if the key is absent."""
        value = self.values[key] if self.has(key) else {}
        if not isinstance(value, dict):
            raise self.complaint(key, "an object")
        return Config(value, f"{self.prefix}{quoted(key)[1:-1]}.")

    def complaint(self, key: str, expected: str) -> ValueError:
        """Returns the error to raise for a key whose value is not what was expected."""
        found = json.dumps(self.values[key]) if self.has(key) else "missing"
        found = found if len(found) <= 60 else f"{found[:60]}..."
        return ValueError(f"{self.prefix}{key} is {found}; expected {expected}")

    def _list(self, key: str) -> list[object]:
        value = self.values[key] if self.has(key) else []
        if not isinstance(value, list):
            raise self.complaint(key, "a list")
        return value

    def _whole(self, key: str, value: object, least: int) -> int:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is int and least <= value <= MAX_DIMENSION:
            return value
        raise self.complaint(key, f"a whole number from {least} to {MAX_DIMENSION}")
