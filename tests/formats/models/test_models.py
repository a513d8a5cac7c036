import json
from pathlib import Path

import pytest

from gemmtune.gemm import DType
from tests.formats.sources import read, refusal, saved

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "torch_dtype": "float16",
    **{"hidden_size": 512, "intermediate_size": 1280, "vocab_size": 1000},
    **{"num_hidden_layers": 2, "num_attention_heads": 8, "num_key_value_heads": 2},
}
QKV, OUT, GATE_UP, DOWN, LOGITS = (768, 512), (512, 512), (2560, 512), (512, 1280), (1024, 512)


def config(**changes):
    return saved(json.dumps(LLAMA | changes, indent=2), "config.json")


def layers(workload):
    return {(shape.n, shape.k) for shape in workload.shapes}


def test_folder_gives_vllms_batch_sizes_and_no_chunk_for_logits():
    config()
    shapes = read(Path()).shapes
    counts = [shape.m for shape in shapes if (shape.n, shape.k) == QKV]
    assert len(counts) == 54 and counts[:5] == [1, 2, 4, 8, 16]
    assert counts[-5:] == [496, 512, 2048, 8192, 16384]
    assert [shape.m for shape in shapes if shape.n == 1024] == counts[:51]
    assert {(shape.dtype, shape.out_dtype) for shape in shapes} == {(DType.FP16, DType.FP16)}


def test_type_is_bf16_with_a_notice_where_the_config_has_no_16_bit_one():
    workload = read(config(torch_dtype="float32"))
    assert workload.shapes[0].dtype is DType.BF16 and "read as bfloat16" in workload.notices[0]
    assert read(config(), in_dtype=DType.FP32).shapes[0].dtype is DType.FP32


@pytest.mark.parametrize(
    ("changes", "types"),
    [
        ({"architectures": ["MixtralForCausalLM"]}, (DType.FP16, DType.FP16)),
        ({"architectures": ["Glm4MoeForCausalLM"]}, (DType.FP32, DType.FP32)),
        (
            {"architectures": ["Gemma4ForCausalLM"], "layer_types": ["full_attention"] * 2},
            (DType.FP16, DType.FP32),
        ),
    ],
)
def test_router_has_the_types_that_vllm_gives_it(changes, types):
    workload = read(config(num_experts=24, **changes))
    assert {(shape.dtype, shape.out_dtype) for shape in workload.shapes if shape.n == 24} == {types}
    assert "routed experts" in str(workload.left_out[0])


@pytest.mark.parametrize(
    ("quantization", "kept"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, {LOGITS}),
        ({"quant_method": "mxfp4"}, {QKV, OUT, GATE_UP, DOWN, LOGITS}),
        ({"quant_method": "gptq", "lm_head": True}, set()),
        ({"quant_method": "awq", "modules_to_not_convert": ["mlp.gate", "o_proj"]}, {OUT, LOGITS}),
        ({"quant_method": "quark", "exclude": ["model.layers.*.self_attn"]}, {QKV, OUT, LOGITS}),
        (
            {
                "quant_method": "compressed-tensors",
                "config_groups": {"group_0": {"targets": ["Linear"]}},
                "ignore": [r"re:.*layers\.1\.mlp\.down"],
            },
            {DOWN, LOGITS},
        ),
    ],
)
def test_only_layers_that_stay_in_16_bits_are_tuned(quantization, kept):
    workload = read(config(quantization_config=quantization))
    assert layers(workload) == kept and len(workload.left_out) >= 5 - len(kept)


def test_modelopts_file_beside_the_config_counts():
    saved('{"quantization": {"quant_algo": "FP8"}}', "hf_quant_config.json")
    assert layers(read(config())) == {LOGITS}


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"architectures": ["MambaForCausalLM"]}, {}, 'architecture "MambaForCausalLM" is unknown'),
        ({"text_config": {"model_type": "llama4_text"}}, {}, '"llama4_text" is unknown'),
        ({"architectures": None}, {}, "neither architectures nor model_type"),
        ({"hidden_size": None}, {}, "hidden_size is missing"),
        ({"hidden_size": "512"}, {}, 'hidden_size is "512"; expected a whole number'),
        ({"num_hidden_layers": 10**9}, {}, "at most 1000"),
        ({"quantization_config": {"ignore": ["re:("]}}, {}, 'pattern "(" is invalid'),
        ({}, {"tp": 3}, "--tp 3 does not divide the attention heads (8)"),
        ({}, {"in_dtype": DType.FP8}, "give the log instead"),
    ],
)
def test_refusal_names_the_cause(changes, options, message):
    assert message in refusal(config(**changes), **options)


def test_broken_json_is_refused_with_its_line():
    assert refusal(saved('{\n"a": 1\n"b": 2}', "c.json")).startswith("c.json:3: is not valid JSON")
