"""This plugin makes vLLM look for block-fp8 settings in a folder of ours, before its own.

vLLM has no variable for that. It loads this module in every server beside which gemmtune is
installed, so nothing here may cost time or change anything until the variable is set.
"""

import json
import logging
import os
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

PLUGIN_NAME = "gemmtune"  # of the entry point, as VLLM_PLUGINS lists it
FOLDER_VARIABLE = "GEMMTUNE_BLOCK_FP8_FOLDER"


def block_fp8_file_name(n: int, k: int, device: str, block: Sequence[int]) -> str:
    """Spells the name as vLLM does, which has no function for it."""
    kind = f"dtype=fp8_w8a8,block_shape=[{block[0]},{block[1]}]"
    return f"N={n},K={k},device_name={device},{kind}.json"


def register() -> None:
    """Replaces vLLM's look-up, if `gemmtune run` or `gemmtune env` has named a folder."""
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return
    log = logging.getLogger("vllm.gemmtune")  # vLLM shows only the loggers below its own
    if not Path(folder).is_dir():
        log.warning("%s is %s, which is no folder on this machine.", FOLDER_VARIABLE, folder)
    kernels: Any = import_module("vllm.model_executor.layers.quantization.utils.fp8_utils")
    own_look_up = kernels.get_w8a8_block_fp8_configs

    @cache  # vLLM asks at every launch
    def look_up(N: int, K: int, block_n: int, block_k: int) -> Any:
        device = kernels.get_device_name_as_file_name()
        path = Path(folder, block_fp8_file_name(N, K, device, (block_n, block_k)))
        try:
            by_key = json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return own_look_up(N, K, block_n, block_k)
        log.info("Using gemmtune's settings from %s", path)
        return {int(key): settings for key, settings in by_key.items()}

    kernels.get_w8a8_block_fp8_configs = look_up
