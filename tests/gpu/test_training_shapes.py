"""transformers trains small models, and every GEMM that TunableOp records is one of `--train`."""

import json
import sys
from contextlib import closing
from dataclasses import replace

import pytest

from gemmtune.gemm import Layout
from gemmtune.inputs.read_options import ReadOptions
from gemmtune.inputs.workload import read_workload
from tests.gpu import needs
from tests.support import Project

pytestmark = needs.nvidia_gpu

# No two sizes are equal, so that no swap can pass.
_LENGTH = 28
_SIZES = {"hidden_size": 128, "intermediate_size": 336, "vocab_size": 1000}
_SIZES |= {"num_hidden_layers": 2, "num_attention_heads": 4, "pad_token_id": 0}
_SIZES |= {"bos_token_id": 1, "eos_token_id": 2}
# Qwen2 and Phi-3 are built in. GPT-2 is derived, and stores its weights transposed.
_MODELS = {
    "qwen2": _SIZES | {"num_key_value_heads": 2, "head_dim": 48},
    "phi3": _SIZES | {"num_key_value_heads": 2},
    "gpt2": _SIZES | {"n_inner": 336, "n_positions": 64},
}
# One process trains them all, and each model's GEMMs are told by its token count.
_SEQUENCES = {"qwen2": 2, "phi3": 5, "gpt2": 10}
# transformers runs Qwen2's q, k, v, gate and up one by one: their N, and that of the fused layer.
_FUSED_WIDTHS = {"qwen2": {192: 192 + 2 * 96, 96: 192 + 2 * 96, 336: 2 * 336}}
_TRAINER = """
import json, sys, traceback
import torch, transformers

models, sequences, length = json.loads(sys.argv[1])
for name, values in models.items():
    try:
        config = transformers.AutoConfig.for_model(name, **values)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).cuda()
        config.dtype = torch.bfloat16
        config.save_pretrained(name)
        tokens = torch.randint(3, config.vocab_size, (sequences[name], length), device="cuda")
        model(input_ids=tokens, labels=tokens).loss.backward()
        torch.cuda.synchronize()
    except Exception:
        traceback.print_exc()
"""
_RECORDING = {
    "PYTORCH_TUNABLEOP_ENABLED": "1",
    "PYTORCH_TUNABLEOP_TUNING": "0",
    "PYTORCH_TUNABLEOP_RECORD_UNTUNED": "1",
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Returns the folder with the models' configs, and the shapes that torch recorded."""
    with closing(Project(tmp_path_factory.mktemp("training") / "project")) as project:
        arguments = json.dumps([_MODELS, _SEQUENCES, _LENGTH])
        run = project.spawn(sys.executable, "-c", _TRAINER, arguments, env=_RECORDING).finish(0)
        files = list(project.folder.glob("tunableop_untuned*"))
        print(run.stderr, *(path.read_text() for path in files), sep="\n")
        return project.folder, read_workload(files, ReadOptions())


def as_fused(shape, widths):
    """Returns the same product of the fused layer that this shape's layer is a part of."""
    # A layer's N is the N of its forward product, the K of its dgrad and the M of its wgrad.
    name = {Layout.TN: "n", Layout.NN: "k", Layout.NT: "m"}[shape.layout]
    size = getattr(shape, name)
    return replace(shape, **{name: widths.get(size, size)})


@pytest.mark.parametrize("name", _MODELS)
def test_train_lists_exactly_the_linear_gemms_that_torch_records(trained, name):
    folder, recorded = trained
    tokens = _SEQUENCES[name] * _LENGTH
    # Batched products are attention's and the rotary embedding's, and belong to no linear layer.
    ran = {each for each in recorded.shapes if each.batch == 1 and tokens in (each.m, each.k)}
    listed = read_workload([folder / name], ReadOptions(token_counts=(tokens,), train=True)).shapes
    fused = {as_fused(each, _FUSED_WIDTHS.get(name, {})) for each in ran}
    # TunableOp's signature has no beta.
    assert {str(each) for each in fused} == {str(each) for each in listed if not each.beta}


def test_no_recorded_gemm_escapes_the_comparison(trained):
    _, recorded = trained
    counts = {sequences * _LENGTH for sequences in _SEQUENCES.values()}
    # The rotary embedding's angles are an outer product.
    unbatched = [each for each in recorded.shapes if each.batch == 1 and each.k > 1]
    assert unbatched and not recorded.left_out
    assert not [str(each) for each in unbatched if counts.isdisjoint((each.m, each.k))]
