"""Says what a server needs to use a file that takes effect inside PyTorch's own GEMMs."""

from collections.abc import Mapping
from dataclasses import replace

from gemmtune.consumers.consumer import Serving
from gemmtune.journal.records import torch_workspace_bytes
from gemmtune.journal.state import State

_WORKSPACE, _SHARED_WORKSPACE = "HIPBLASLT_WORKSPACE_SIZE", "CUBLASLT_WORKSPACE_SIZE"


class ServingThroughTorch(Serving):
    """Serves a file to the calls that go through torch to hipBLASLt."""

    def is_read_by(self, server: str, gfx: str) -> bool:
        # SGLang's lm_head, and the fp8 layers of both servers, go through torch even with aiter.
        return server in ("vllm", "sglang", "torch")

    def further_variables(self, state: State, environment: Mapping[str, str]) -> dict[str, str]:
        variables = _workspace_variables(state, environment)
        if state.identity and state.identity.gfx.startswith("gfx11"):
            variables["TORCH_BLAS_PREFER_HIPBLASLT"] = "1"  # there, torch may prefer rocBLAS
        return variables


def _workspace_variables(state: State, environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings that give every entry its workspace.

    With less workspace than its solution needs, TunableOp silently launches nothing.
    """
    table, limit_bytes = state.table, torch_workspace_bytes(state.torch)
    choices = [choice for row in table.rows() for choice in table.row_choices(row.shape)]
    choices += (choice for layer in table.covered_layers for choice in table.all_ranges(layer))
    needs_bytes = [choice.workspace_bytes for choice in choices]
    most_bytes = max((each for each in needs_bytes if each < limit_bytes), default=0)
    if not most_bytes:
        return {}

    unconfigured = replace(state.torch, workspace_bytes=None) if state.torch else None
    usual_bytes = torch_workspace_bytes(unconfigured)
    settings_kib = {_WORKSPACE: str(usual_bytes // 1024), **environment}
    variables = {}
    for name in (_WORKSPACE, _SHARED_WORKSPACE):
        if (kib := settings_kib.get(name)) is None:
            continue
        is_too_small = not kib.isdecimal() or int(kib) * 1024 <= most_bytes
        # An env file may be for another shell, which lacks this one's larger setting.
        if is_too_small or most_bytes >= usual_bytes:
            variables[name] = str(limit_bytes // 1024)
    return variables
