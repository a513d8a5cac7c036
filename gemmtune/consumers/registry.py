"""Lists the consumers. A new one is a module that declares a `FORMAT`, and one line here."""

from importlib import import_module

from gemmtune.consumers.consumer import Format

# The exports are written, and described to the user, in this order.
_MODULES = (
    "gemmtune.consumers.aiter.writer",
    "gemmtune.consumers.tunableop.writer",
    "gemmtune.consumers.override.writer",
    "gemmtune.consumers.vllm_legacy",
)
_DECLARED: list[Format] = [import_module(name).FORMAT for name in _MODULES]

FORMATS: dict[str, Format] = {each.name: each for each in _DECLARED}
