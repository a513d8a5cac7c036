"""Which layers of a quantised checkpoint are no longer in 16 bits."""

import re
from collections.abc import Iterable
from fnmatch import translate

from gemmtune.formats.models.blocks import Linear, Role
from gemmtune.formats.models.config import Config
from gemmtune.formats.text.errors import quoted

# Each quantising tool has its own name for the list of layers that it spared.
_SPARED_KEYS = ("modules_to_not_convert", "ignored_layers", "ignore", "exclude", "exclude_modules",
                "llm_int8_skip_modules")  # fmt: skip


class Quantization:
    def __init__(self, config: Config) -> None:
        self._method = config.text("quant_method") or config.text("quant_algo")
        self._has_blocks = config.has("weight_block_size")
        self._covers_logits = config.flag("lm_head")
        self._spared = _Modules(name for key in _SPARED_KEYS for name in config.texts(key))
        groups = config.section("config_groups")
        targets = [name for key in groups.values for name in groups.section(key).texts("targets")]
        covers_all = "Linear" in targets or not (targets or self._method == "compressed-tensors")
        self._targets = None if covers_all else _Modules(targets)
        # vLLM has mxfp4 for experts alone, and runs the other layers unquantised.
        self._is_on = bool(config.values) and self._method != "mxfp4"

    def covers(self, linear: Linear) -> bool:
        if not self._is_on or linear.role is Role.ROUTER:
            return False
        if linear.role is Role.LOGITS:
            return self._covers_logits
        is_target = self._targets is None or linear.module in self._targets
        return is_target and linear.module not in self._spared

    @property
    def reason(self) -> str:
        if self._has_blocks:
            return "its weights have block scales, which vLLM never gives to hipBLASLt"
        return (
            f"it is quantised ({quoted(self._method)}), and what runs depends on the GPU and "
            "vLLM's settings; a log written with HIPBLASLT_LOG_MASK=32 shows it"
        )


class _Modules:
    """Names, parts of names, shell patterns and `re:` patterns."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._names: set[str] = set()
        self._patterns = []
        for entry in entries:
            if entry.startswith("re:"):
                self._patterns.append(_compiled(entry.removeprefix("re:")))
            elif "*" in entry:
                self._patterns.append(_compiled(f"{translate(entry)}|{translate(entry + '.*')}"))
            else:
                self._names.add(entry)

    def __contains__(self, module: str) -> bool:
        # A multimodal checkpoint nests the language model in one of two ways.
        nested = module.replace("model.", "model.language_model.", 1)
        for name in (module, nested, f"language_model.{module}"):
            parts = name.split(".")
            runs = (
                ".".join(parts[start:end])
                for end in range(1, len(parts) + 1)
                for start in range(end)
            )
            if not self._names.isdisjoint(runs) or any(p.match(name) for p in self._patterns):
                return True
        return False


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"the layer pattern {quoted(pattern)} is invalid: {error}") from None
