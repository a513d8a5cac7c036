"""Turns a config.json into the shapes that one rank runs, at vLLM's batch sizes."""

import json
import os
import re
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

from gemmtune.errors import InputError
from gemmtune.formats.models.architectures import architecture_of
from gemmtune.formats.models.blocks import Linear, Role
from gemmtune.formats.models.config import Config
from gemmtune.formats.models.quantization import Quantization
from gemmtune.formats.models.weight_padding import AliasingShape, has_aliasing_rows, padded_form
from gemmtune.formats.read_options import ReadOptions
from gemmtune.formats.shape_collector import LeftOut, ShapeCollector
from gemmtune.formats.text.cells import MAX_DIMENSION, parse_dtype
from gemmtune.formats.text.decoding import decode_lines, read_bytes
from gemmtune.gemm import DType, Shape
from gemmtune.journal.records import Layer, Model

# vLLM pads a batch up to the next size for which it has captured a graph.
GRAPH_SIZES = (1, 2, 4, *range(8, 256, 8), *range(256, 513, 16))
# Beyond those, only a full chunk of prefill recurs. Its default size depends on the GPU's memory.
CHUNK_SIZES = (2048, 8192, 16384)

_LAYER_PREFIX = re.compile(r"^model\.layers\.\d+\.")


def config_in(source: Path) -> Path:
    """A folder stands for the config.json in it."""
    if not os.path.isdir(source):  # noqa: PTH112 (Path.is_dir raises on an unreadable path)
        return source
    if not os.path.lexists(source / "config.json"):
        raise InputError(f"{source}: is a folder with no config.json; expected a model or a file")
    return source / "config.json"


def read(path: Path, text: str, options: ReadOptions, collector: ShapeCollector) -> None:
    try:
        _read_config(path, _parsed(path, text), options, collector)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _parsed(path: Path, text: str) -> Config:
    try:
        values = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: is not valid JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply for a model's config") from None
    if not isinstance(values, dict):
        raise InputError(f"{path}: expected a JSON object")
    return Config(values)


def _read_config(
    path: Path, config: Config, options: ReadOptions, collector: ShapeCollector
) -> None:
    language_model = config.section("text_config") if config.has("text_config") else config
    linears = architecture_of(config, language_model).linears(language_model, options.tp)
    quantization = Quantization(_quantization_config(path, config, language_model))
    dtype = _dtype(path, config, language_model, options, collector)
    seen = set()
    calls: Counter[tuple[Shape, str, int]] = Counter()
    for linear in linears:
        if linear.role is Role.ROUTED_EXPERTS:
            reason = "vLLM runs routed experts in its fused MoE kernels, not in hipBLASLt"
            collector.add(LeftOut(path, None, f"the {linear.n} routed experts", reason))
        elif quantization.covers(linear):
            description = f"{_short_name(linear)} N={linear.n} K={linear.k}"
            collector.add(LeftOut(path, None, description, quantization.reason))
        else:
            up_to = 1024 if linear.role is Role.LOGITS else CHUNK_SIZES[-1]
            for shape in _shapes(
                linear, dtype, replace(options, token_counts=(1,), logit_counts=None)
            ):
                name = _short_name(linear).rpartition(".")[2]
                calls[shape, name, 0 if options.token_counts else up_to] += 1
            if (key := (_short_name(linear), linear.n, linear.k)) in seen:
                continue
            seen.add(key)
            for shape in _shapes(linear, dtype, options):
                # lm_head is an embedding's weight to vLLM, which pads only linear layers.
                may_be_padded = linear.role is not Role.LOGITS and has_aliasing_rows(shape)
                collector.add(AliasingShape(path, shape) if may_be_padded else shape)
    layers = [Layer(shape, name, count, up_to) for (shape, name, up_to), count in calls.items()]
    collector.models.append(partial(_model_on, path.resolve().parent.name, layers))
    if any(map(config.has, ("vision_config", "audio_config"))):
        collector.notice(path, "only the language model is read; a log shows the encoders' shapes")
    if language_model.has("kv_lora_rank"):
        collector.notice(
            path, "the batched products of MLA decoding are not read; a log shows them"
        )


def _model_on(name: str, layers: list[Layer], gfx: str | None) -> Model:
    padded = [
        replace(layer, shape=shape)
        for layer in layers
        if layer.name != "lm_head" and (shape := padded_form(layer.shape, gfx))
    ]
    return Model(name, (*layers, *padded))


def _shapes(linear: Linear, dtype: DType, options: ReadOptions) -> list[Shape]:
    if linear.role is Role.LOGITS:
        # Logits are computed for one position of each request, never for a whole chunk.
        counts = options.logit_counts or options.token_counts or GRAPH_SIZES
    else:
        counts = options.token_counts or GRAPH_SIZES + CHUNK_SIZES
    if max(linear.n, linear.k) > MAX_DIMENSION:
        raise ValueError(f"{_short_name(linear)} has a dimension above {MAX_DIMENSION}")
    out_dtype = options.out_dtype or linear.out_dtype or dtype
    return [
        Shape(m, linear.n, linear.k, linear.dtype or dtype, out_dtype, bias)
        for bias in linear.biases
        for m in counts
    ]


def _short_name(linear: Linear) -> str:
    return _LAYER_PREFIX.sub("", linear.module)


def _quantization_config(path: Path, config: Config, language_model: Config) -> Config:
    for holder in (config, language_model):
        key = holder.first_of("quantization_config", "compression_config")
        if holder.has(key):
            return holder.section(key)
    beside = path.with_name("hf_quant_config.json")  # where ModelOpt keeps it
    if path.name == "config.json" and beside.is_file():
        text = "\n".join(decode_lines(beside, read_bytes(beside)))
        return _parsed(beside, text).section("quantization")
    return Config({})


def _dtype(
    path: Path,
    config: Config,
    language_model: Config,
    options: ReadOptions,
    collector: ShapeCollector,
) -> DType:
    if options.in_dtype and options.in_dtype.is_fp8:
        raise ValueError(
            "a config does not say how vLLM scales and pads fp8 layers; drop --indtype, or run "
            "the model with HIPBLASLT_LOG_MASK=32 and give the log instead"
        )
    if options.in_dtype:
        return options.in_dtype
    for holder in (config, language_model):
        key = holder.first_of("dtype", "torch_dtype")
        if name := holder.text(key):
            try:
                dtype = parse_dtype(name)
            except ValueError:
                raise holder.complaint(key, "bfloat16, float16 or float32, or --indtype") from None
            if dtype.size_bytes == 2:
                return dtype
    collector.notice(path, "names no 16-bit type, so it is read as bfloat16 (--indtype)")
    return DType.BF16
