"""A copy of vLLM that ships two bad settings for the block-fp8 kernel. No launch is tampered with.

One is wrong in vLLM's kernel as it is. For the other, the copy's kernel reads one row too many.
"""

import json
import shutil
from pathlib import Path

from gemmtune.machine.vllm_package import BLOCK_FP8_MODULE
from gemmtune.vllm_kernels import launch_settings_of
from gemmtune.vllm_plugin import block_fp8_file_name
from tests.backends.vllm.calls import DEFAULT, TOO_WIDE
from tests.real_vllm.cache import ensure_vllm

OVERREADS = "16x64x128,group=3,warps=4,stages=2"
K, N_BY_SETTING = 256, {OVERREADS: 128, TOO_WIDE: 256}


def flawed_vllm(folder: Path, device_name: str) -> Path:
    """Makes the copy in the folder, and returns that for PYTHONPATH."""
    shutil.copytree(ensure_vllm(), folder, ignore=shutil.ignore_patterns("__pycache__"))
    module = folder / f"{BLOCK_FP8_MODULE.replace('.', '/')}.py"
    before, name, kernel = module.read_text().partition("def _w8a8_triton_block_scaled_mm(")
    # The kernel wraps the rows of its last tile around M. The extra row reaches no output.
    flawed = kernel.replace("% M\n", "% (M + 1 if GROUP_SIZE_M == 3 else M)\n", 1)
    assert flawed != kernel
    module.write_text(before + name + flawed)
    for setting, n in N_BY_SETTING.items():
        file_name = block_fp8_file_name(n, K, device_name.replace(" ", "_"), (128, 128))
        # From 6 tokens on the nearest key is a sound one, so few sizes need a replacement proved.
        shipped = json.dumps({1: launch_settings_of(setting), 9: launch_settings_of(DEFAULT)})
        (module.with_name("configs") / file_name).write_text(shipped)
    return folder
