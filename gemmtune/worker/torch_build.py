"""Asks the user's torch what a TunableOp file must say for it to be accepted."""

from functools import cache

import torch

from gemmtune.ipc.in_flight import LOAD_DEADLINE_S
from gemmtune.journal.records import Phase, TorchBuild
from gemmtune.worker.launcher import Launcher


def torch_build(launcher: Launcher) -> TorchBuild | None:
    """None unless torch works on this GPU, with the library that is being tuned."""
    if launcher.worker.backend.torch_device == "cpu" or launcher.job_state.torch_on_host:
        return None
    launcher.worker.in_flight.enter(Phase.REFERENCE, LOAD_DEADLINE_S)
    return _ask_torch()


@cache
def _ask_torch() -> TorchBuild | None:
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
        return TorchBuild(str(torch.__version__), _validators(), torch.version.hip)
    except (ImportError, AttributeError, RuntimeError):
        return None  # TunableOp's Python interface came with 2.4


def _validators() -> dict[str, str]:
    return {pair[0]: pair[1] for pair in torch.cuda.tunable.get_validators()}
