"""The lists that are handed to aiter's own tuners."""

import shlex
from pathlib import Path

import pytest

from gemmtune.cli.main import main
from tests.inputs.models.test_models import config
from tests.inputs.models.test_quantization import FP8, MIXTRAL, MXFP4, compressed_tensors
from tests.inputs.real_files import real_aiter_file, real_file

BLOCKS = FP8 | {"weight_block_size": [128, 128]}
BF16, FNUZ, FP4 = "torch.bfloat16", "torch.float8_e4m3fnuz", "torch.float4_e2m1fn_x2"


def lists(source, *options):
    assert main(["shapes", str(source), "--aiter-lists", "my lists", *map(str, options)]) == 0
    return {path.name: path.read_text().splitlines() for path in Path("my lists").glob("*")}


def test_block_scaled_layers_get_a_list_and_a_command(capsys):
    found = lists(config(quantization_config=BLOCKS), "--m", "8,24", "--tp", 2)
    sizes = ("384,512", "512,256", "1280,512", "512,640")
    rows = [f"{m},{each}" for each in sizes for m in (8, 24)]
    assert found == {"a8w8_blockscale_untuned_gemm.csv": ["M,N,K", *rows]}
    (command,) = (line for line in capsys.readouterr().err.splitlines() if "python3" in line)
    _, script, _, untuned, _, tuned = shlex.split(command)
    assert script == "csrc/ck_gemm_a8w8_blockscale/gemm_a8w8_blockscale_tune.py"
    assert Path(untuned).is_file() and tuned == untuned.replace("untuned", "tuned")


def test_without_a_folder_nothing_is_written_and_the_option_is_named(capsys):
    assert main(["shapes", str(config(quantization_config=BLOCKS))]) == 0
    assert "--aiter-lists DIR" in capsys.readouterr().err and len(list(Path().iterdir())) == 1


def test_mxfp4_layers_are_aiters_only_where_the_gpu_has_mxfp4():
    path = config(quantization_config=MXFP4)
    assert not lists(path, "--gpu", "gfx942")
    found = lists(path, "--gpu", "gfx950", "--m", 8)
    assert found["a4w4_blockscale_untuned_gemm.csv"][:2] == ["M,N,K", "8,768,512"]


@pytest.mark.parametrize(
    ("quantization", "gpu", "types"),
    [
        (None, "gfx942", f"{BF16},{BF16},QuantType.No"),
        (FP8, "gfx942", f"{FNUZ},{FNUZ},QuantType.per_Tensor"),
        (compressed_tensors("channel", True), "gfx942", f"{FNUZ},{FNUZ},QuantType.per_Token"),
        (BLOCKS, "gfx950", "torch.float8_e4m3fn,torch.float8_e4m3fn,QuantType.per_1x128"),
        (MXFP4, "gfx950", f"{FP4},{FP4},QuantType.per_1x32"),
        (MXFP4, "gfx942", None),
        (None, "gfx1201", None),
        ({"quant_method": "awq"}, "gfx942", None),
    ],
)
def test_experts_are_listed_at_the_token_counts_that_aiter_looks_up(quantization, gpu, types):
    path = config(**MIXTRAL, quantization_config=quantization)
    found = lists(path, "--gpu", gpu, "--tp", 2, "--m", "1,24,32,40000").get("untuned_fmoe.csv")
    rows = [f"{m},512,640,24,3,ActivationType.Silu,{BF16},{types},1,0" for m in (1, 32, 32768)]
    assert (found and found[1:]) == (types and rows)


def test_gpt_oss_has_the_padded_sizes_of_aiters_own_lists():
    rows = lists(real_file("models/gpt-oss-120b"), "--m", "1,256")["untuned_fmoe.csv"]
    assert rows[1:] == [
        f"{m},3072,3072,128,4,ActivationType.Swiglu,{BF16},{inputs},{FP4},QuantType.per_1x32,1,0"
        for m, inputs in ((1, BF16), (256, "torch.float8_e4m3fn"))
    ]


def test_deepseeks_attention_has_the_sizes_of_aiters_own_list():
    theirs = real_aiter_file("a8w8_blockscale_untuned_gemm_ds_v3.csv").read_text().replace(" ", "")
    found = lists(real_file("models/DeepSeek-V3"), "--tp", 8, "--m", 16)
    assert set(found["a8w8_blockscale_untuned_gemm.csv"][:3]) <= set(theirs.splitlines())
