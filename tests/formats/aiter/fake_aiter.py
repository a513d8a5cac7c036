"""Just enough of the aiter and SGLang packages, in a folder for sys.path."""

from gemmtune.formats.aiter.rows import HEADER

_TUNED_GEMM = """
import json, os, types, torch

def keyed(table):
    return table.set_index(["gfx", "cu_num"])

def mm(inp, weights, bias=None, otype=None, scale_a=None, scale_b=None):
    assert "AITER_CONFIG_GEMM_BF16" not in os.environ
    if inp.shape[0] == 13:
        with open("crashes", "a") as file:
            file.write("x")
        os.abort()
    if inp.shape[0] == 14:
        raise RuntimeError("no kernel for it")
    return torch.nn.functional.linear(inp, weights, bias).to(otype)

tgemm = types.SimpleNamespace(mm=mm)
"""


def row(m, n, libtype="asm", solidx=3, us=0.5, kernel="theirs", gfx="gfx942"):
    key = f"{gfx},304,{m},{n},128,False,torch.bfloat16,torch.bfloat16,False,False"
    return f"{key},{libtype},{solidx},0,{us},{kernel},0.0,1.0,1.0"


def install(site, main=(), model=(), sglang=()):
    """The SGLang rows end in four base_ columns and rocm."""
    more = ",base_libtype,base_solidx,base_splitK,base_kernelName,rocm"
    files = {
        "aiter/__init__.py": [],
        "aiter/tuned_gemm.py": [_TUNED_GEMM],
        "aiter/configs/bf16_tuned_gemm.csv": [HEADER, *main],
        "aiter/configs/model_configs/x_bf16_tuned_gemm.csv": [HEADER, *model],
        "sglang/__init__.py": ["raise SystemExit('imported')"],
        "sglang/srt/utils/aiter_tuned_configs/bf16/x.csv": [HEADER + more, *sglang],
    }
    for name, lines in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text("\n".join(lines))
    return site / "aiter"
