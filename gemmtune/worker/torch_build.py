"""Asks the user's torch what a TunableOp file must say for it to be accepted.

The supervisor imports this module with the jobs, so torch is imported late.
"""

import os
import re
from collections.abc import Mapping
from functools import cache

from gemmtune.ipc.in_flight import LOAD_DEADLINE_S
from gemmtune.journal.codes import Phase
from gemmtune.journal.records import TorchBuild
from gemmtune.worker.launcher import Launcher

_SHARES_WORKSPACE = (2, 9)  # from then on, TunableOp uses that of torch's other GEMMs


def torch_build(launcher: Launcher) -> TorchBuild | None:
    """Describes the worker's torch, if that works on this GPU with the library being tuned."""
    if launcher.backend.torch_device == "cpu" or launcher.job_state.options.torch_on_host:
        return None
    launcher.worker.in_flight.enter(Phase.REFERENCE, LOAD_DEADLINE_S)
    return _ask_torch()


def workspace_setting_bytes(environment: Mapping[str, str], version: str) -> int | None:
    """Returns the workspace that the variables make this release of torch give, if they say."""
    names = ["HIPBLASLT_WORKSPACE_SIZE"]
    if TorchBuild(version, {}).release >= _SHARES_WORKSPACE:
        names.insert(0, "CUBLASLT_WORKSPACE_SIZE")
    text = next((environment[name] for name in names if name in environment), "")
    # As std::stoi reads it: "64M" is 64, and what an int cannot hold is ignored.
    found = re.match(r"\s*\+?([0-9]{1,10})(?![0-9])", text)
    return int(found[1]) * 1024 if found and int(found[1]) < 1 << 31 else None


def own_workspace_bytes() -> int | None:
    """Returns the workspace that this process's torch gives, as far as it or the variables tell."""
    import torch

    if torch.version.cuda:
        return None
    if torch.version.hip and hasattr(torch.backends.cuda, "cublaslt_workspace_size"):
        return int(torch.backends.cuda.cublaslt_workspace_size())
    return workspace_setting_bytes(os.environ, str(torch.__version__))


@cache
def _ask_torch() -> TorchBuild | None:
    import torch

    try:
        from torch.cuda import tunable

        if torch.version.hip and "GCN_ARCH_NAME" not in _validators():
            # Torch 2.4 registers ROCm's validators when it builds its first tunable operation.
            tunable.tuning_enable(False)
            tunable.enable(True)
            try:
                square = torch.ones(16, 16, dtype=torch.float16, device="cuda")
                torch.mm(square, square).cpu()
            finally:
                tunable.enable(False)
        version = str(torch.__version__)
        return TorchBuild(version, _validators(), torch.version.hip, own_workspace_bytes())
    except (ImportError, AttributeError, RuntimeError):
        return None  # TunableOp's Python interface came with 2.4


def _validators() -> dict[str, str]:
    from torch.cuda import tunable

    return {pair[0]: pair[1] for pair in tunable.get_validators()}
