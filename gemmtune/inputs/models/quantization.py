"""Says how each layer of a checkpoint is quantised, as vLLM 0.35 reads each tool's config."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import translate

from gemmtune.inputs.models.config import Config
from gemmtune.inputs.models.linear import Experts, Part, Role
from gemmtune.text.errors import quoted

# Each quantising tool has its own name for the list of layers that it spared.
_SPARED_KEYS = ("modules_to_not_convert", "ignored_layers", "ignore", "exclude", "exclude_modules",
                "llm_int8_skip_modules")  # fmt: skip


class Scheme(Enum):
    """This is a way to quantise a layer, as far as it decides which GEMM runs."""

    NONE = auto()
    FP8_TENSOR = auto()  # one scale for the weights, and one for the activations
    FP8_ROW = auto()  # one for each channel, and one for each token
    FP8_MIXED = auto()  # one of those for the weights, and the other for the activations
    FP8_BLOCK = auto()
    MXFP4 = auto()
    MXFP4_WEIGHTS = auto()  # with activations of another type
    OTHER = auto()


@dataclass(frozen=True)
class Quantized:
    """This says how one layer is quantised, and how vLLM lays its weight out."""

    scheme: Scheme
    is_padded: bool = False  # vLLM's loader for this tool lengthens the weight's rows


_NONE, _OTHER = Quantized(Scheme.NONE), Quantized(Scheme.OTHER)
_MODELOPT_SCHEMES = {
    "FP8": Scheme.FP8_TENSOR,
    "FP8_PER_CHANNEL_PER_TOKEN": Scheme.FP8_ROW,
    "FP8_PB_WO": Scheme.FP8_BLOCK,
}


class Quantization:
    """This holds the rules of a model's quantization_config, whichever tool wrote it."""

    def __init__(self, config: Config) -> None:
        self.method = config.text("quant_algo") or config.text("quant_method")
        self._covers_logits = config.flag("lm_head")
        self._spared = _Modules(name for key in _SPARED_KEYS for name in config.texts(key))
        self._named, self._rest = _rules(config)

    def of(self, part: Part) -> Quantized:
        """Returns how a part is quantised. The first rule that names it decides."""
        if isinstance(part, Experts):
            module = f"{part.module}.0.gate_proj"
        elif part.role is Role.LOGITS:
            return _OTHER if self._covers_logits else _NONE
        # vLLM has the method mxfp4 for experts alone, and runs the other layers unquantised.
        elif part.role is not Role.PROJECTION or self.method == "mxfp4":
            return _NONE
        else:
            module = part.module
        found = next((each for modules, each in self._named if module in modules), self._rest)
        return _NONE if found is _NONE or module in self._spared else found


_Rules = tuple[list[tuple["_Modules", Quantized]], Quantized]  # by name, then for all others


def _rules(config: Config) -> _Rules:
    """Returns the rules for layers that the config names, and the rule for all others."""
    method = config.text("quant_method")
    if not config.values or (config.has("kv_cache_quant_algo") and not _names_a_method(config)):
        return [], _NONE
    if config.has("quant_algo"):
        layers = config.section("quantized_layers")
        named = [(_Modules([key]), _modelopt(layers.section(key))) for key in layers.values]
        if named:
            return named, _NONE
        return [], _modelopt(config)
    if method == "quark":
        layers = config.section("layer_quant_config")
        named = [(_Modules([key]), _quark(layers.section(key))) for key in layers.values]
        return named, _quark(config.section("global_quant_config"))
    if method == "compressed-tensors":
        return _compressed_tensors_rules(config.section("config_groups"))
    if method == "fp8" and config.has("weight_block_size"):
        return [], _fp8_blocks(config.counts("weight_block_size"))
    if method == "fp8":
        # On ROCm, dynamic activations too have one scale for the whole tensor.
        return [], Quantized(Scheme.FP8_TENSOR, is_padded=True)
    if method == "mxfp4":
        return [], Quantized(Scheme.MXFP4_WEIGHTS)
    return [], _OTHER


def _names_a_method(config: Config) -> bool:
    return config.has("quant_algo") or config.has("quant_method")


def _modelopt(config: Config) -> Quantized:
    """Reads one rule of NVIDIA's ModelOpt."""
    return Quantized(_MODELOPT_SCHEMES.get(config.text("quant_algo").upper(), Scheme.OTHER))


def _quark(config: Config) -> Quantized:
    """Reads one rule of AMD's Quark."""
    if not config.has("weight"):
        return _NONE
    if any(isinstance(config.values.get(key), list) for key in ("weight", "input_tensors")):
        return _OTHER  # quantised in several stages
    weights, inputs = config.section("weight"), config.section("input_tensors")
    types = (weights.text("dtype"), inputs.text("dtype"))
    qscheme = weights.text("qscheme")
    if types[0] == "fp4" and weights.count("group_size") == 32:
        return Quantized(Scheme.MXFP4 if types[1] == "fp4" else Scheme.MXFP4_WEIGHTS)
    if types != ("fp8_e4m3", "fp8_e4m3"):
        return _OTHER
    if qscheme == "per_block":
        return _fp8_blocks(weights.counts("block_size"))
    if qscheme not in ("per_tensor", "per_channel"):
        return _OTHER
    return Quantized(_fp8(qscheme == "per_channel", inputs.text("qscheme") == "per_channel"))


def _compressed_tensors_rules(groups: Config) -> _Rules:
    named, rest = [], _NONE
    for group in map(groups.section, groups.values):
        targets, quantized = group.texts("targets"), _compressed_tensors(group)
        named.append((_Modules(targets), quantized))
        if "Linear" in targets:
            rest = quantized
    return named, rest


def _compressed_tensors(group: Config) -> Quantized:
    """Reads one group of compressed-tensors."""
    weights, inputs = group.section("weights"), group.section("input_activations")
    types = [(each.text("type"), each.count("num_bits")) for each in (weights, inputs)]
    strategy = weights.text("strategy")
    if types[0] == ("float", 4) and weights.count("group_size") == 32:
        return Quantized(Scheme.MXFP4 if types[1] == types[0] else Scheme.MXFP4_WEIGHTS)
    if types != [("float", 8), ("float", 8)]:
        return _OTHER
    if strategy == "block":
        return _fp8_blocks(weights.counts("block_structure"))
    if strategy not in ("tensor", "channel"):
        return _OTHER
    # vLLM scales dynamic activations by the token, whatever their strategy says.
    scheme = _fp8(strategy == "channel", inputs.flag("dynamic"))
    return Quantized(scheme, is_padded=strategy == "tensor")


def _fp8(has_channel_scales: bool, has_token_scales: bool) -> Scheme:
    if has_channel_scales != has_token_scales:
        return Scheme.FP8_MIXED
    return Scheme.FP8_ROW if has_channel_scales else Scheme.FP8_TENSOR


def _fp8_blocks(sizes: list[int]) -> Quantized:
    """Returns block-scaled fp8 for blocks of 128 by 128, and an unknown scheme for any others."""
    return Quantized(Scheme.FP8_BLOCK) if sizes == [128, 128] else _OTHER


class _Modules:
    """This is a set of modules, given as names, parts of names, and shell or `re:` patterns."""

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
            parts_of_name = (
                ".".join(parts[start:end])
                for end in range(1, len(parts) + 1)
                for start in range(end)
            )
            if not self._names.isdisjoint(parts_of_name):
                return True
            if any(pattern.match(name) for pattern in self._patterns):
                return True
        return False


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"the layer pattern {quoted(pattern)} is invalid: {error}") from None
