"""Which exports a server reads on a run's GPU, and the variables that make it read them."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gemmtune.consumers.consumer import Export, ExportOptions, Format, NotApplicableError
from gemmtune.errors import InputError
from gemmtune.exports.files import is_current, paths_of
from gemmtune.exports.folder import FORMATS, exports_folder
from gemmtune.gemm import Identity, Shape
from gemmtune.journal.files import RunFiles
from gemmtune.journal.lock import current_holder
from gemmtune.journal.records import torch_workspace_bytes
from gemmtune.journal.state import State
from gemmtune.machine.aiter_package import aiter_folder

SERVERS = ("vllm", "sglang", "torch", "aiter")

# A TunableOp row comes first, and the override file serves the calls that have none.
_THROUGH_TORCH = ("tunableop", "hipblaslt")
# These change much more than GEMMs, so they are the user's to set.
_AITER_SWITCHES = {"vllm": "VLLM_ROCM_USE_AITER", "sglang": "SGLANG_USE_AITER"}
_INTERFERING = {
    "aiter": ("HIP_ONLINE_TUNING", "makes aiter ignore its rows up to M=512"),
    "hipblaslt": ("HIPBLASLT_TUNING_MODE", "makes hipBLASLt ignore the override file"),
    "tunableop": ("PYTORCH_TUNABLEOP_RECORD_UNTUNED", "keeps recent torch from reading its file"),
}
_WORKSPACE, _SHARED_WORKSPACE = "HIPBLASLT_WORKSPACE_SIZE", "CUBLASLT_WORKSPACE_SIZE"


@dataclass(frozen=True)
class ServerVariables:
    values: dict[str, str]
    notes: list[str]


def server_variables(
    state: State, options: ExportOptions, server: str, environment: Mapping[str, str]
) -> ServerVariables:
    """`environment` is the one that the server would start from."""
    identity = _served_identity(state, options.output)
    exports = _exports_for(server, identity, state, options)
    values: dict[str, str] = {}
    for name, export in exports.items():
        kind = FORMATS[name]
        path = exports_folder(options.output) / kind.file_name
        _require_current(kind, export, path, state, options.output)
        if name == "aiter":
            _require_variable_to_work(export, path)
        values |= kind.variables(path)
    if exports.keys() & _THROUGH_TORCH:
        values |= _workspace_variables(state, environment)
        if identity.gfx.startswith("gfx11"):
            values["TORCH_BLAS_PREFER_HIPBLASLT"] = "1"  # there, torch may prefer rocBLAS
    notes = [
        *_interference(server, exports, environment),
        *(_aiter_notes(server, environment) if "aiter" in exports else ()),
    ]
    served = {shape for export in exports.values() for shape in _served(export, server)}
    if missed := sum(row.shape not in served for row in state.row_results()):
        notes.append(
            f"These files leave out {missed} of the {len(state.row_results())} tuned shapes. "
            f"`{_export_command(options.output)}` says why."
        )
    return ServerVariables(values, notes)


def formats_read_by(server: str, gfx: str) -> tuple[str, ...]:
    """SGLang's lm_head, and the fp8 layers of both servers, go through torch even with aiter."""
    if server == "aiter":
        return ("aiter",)
    if server == "sglang" or (server == "vllm" and gfx == "gfx950"):
        return ("aiter", *_THROUGH_TORCH)
    return _THROUGH_TORCH


def _served_identity(state: State, output: Path) -> Identity:
    identity = state.identity
    if identity and identity.backend != "hipblaslt":
        place = "the CPU" if identity.backend == "cpu" else f"an NVIDIA GPU ({identity.model})"
        raise InputError(
            f"{output} was tuned on {place}, and no server can use its rows. "
            "Tune on the AMD GPU that will serve."
        )
    if identity is None or not (state.row_results() or state.table.covered_layers):
        raise InputError(f"{output} has no tuned shape yet. Run the tuning command again.")
    return identity


def _exports_for(
    server: str, identity: Identity, state: State, options: ExportOptions
) -> dict[str, Export]:
    """Without those that serve nothing: aiter's would still replace its shipped tables."""
    exports, reasons = {}, []
    for name in formats_read_by(server, identity.gfx):
        try:
            export = FORMATS[name].render(state, options)
        except NotApplicableError as reason:
            reasons.append(f"{name}: {reason}")
            continue
        if _served(export, server) or export.covered_sizes or export.unsafe_rows:
            exports[name] = export
        else:
            why = next(iter({**export.unserved, **export.left_out}.values()), "it has no entry")
            reasons.append(f"{name}: {why}")
    if not exports:
        title = f"no file that {server} reads on {identity.gfx} holds a shape of {options.output}:"
        raise InputError("\n  ".join([title, *reasons]))
    return exports


def _served(export: Export, server: str) -> list[Shape]:
    """A program that calls aiter itself can reach the rows that vLLM and SGLang never ask for."""
    return [*export.held, *(export.unserved if server == "aiter" else ())]


def _require_current(kind: Format, export: Export, path: Path, state: State, output: Path) -> None:
    """By content: a copied folder has new dates, and another run may have convicted a kernel."""
    stale = next(
        (each for each in paths_of(kind, path, state) if not is_current(export, each)), None
    )
    if stale is None:
        return
    if holder := current_holder(RunFiles.of(output)):
        raise InputError(f"{output} is still being tuned, by {holder}. Wait for it, or stop it.")
    cause, place = "is out of date" if stale.exists() else "is missing", ""
    if kind.name == "aiter" and stale.exists() and aiter_folder() is None:
        cause += ", or was merged with an aiter that is not installed here"
        place = " in the server's environment"
    raise InputError(
        f"{stale} {cause}. Run `{_export_command(output)}`{place}, and then this again."
    )


def _require_variable_to_work(export: Export, path: Path) -> None:
    if export.copy_step:
        command = shlex.join(["cp", "--backup=numbered", str(path), str(export.copy_step.target)])
        raise InputError(
            f"this aiter is too old to read a variable. Run `{command}`, and use --for torch for "
            "the calls that do not go through aiter."
        )
    if ":" in str(path):
        raise InputError(
            f"{path}: aiter splits its variable at colons. Move the output, with the files beside "
            "it, to a path with none."
        )


def _workspace_variables(state: State, environment: Mapping[str, str]) -> dict[str, str]:
    """With less workspace than its solution needs, TunableOp silently launches nothing."""
    limit_bytes = torch_workspace_bytes(state.torch)
    table = state.table
    choices = [choice for row in table.rows() for choice in table.row_choices(row.shape)]
    choices += (choice for layer in table.covered_layers for choice in table.all_ranges(layer))
    needs_bytes = [choice.workspace_bytes for choice in choices]
    most_bytes = max((each for each in needs_bytes if each < limit_bytes), default=0)
    usual_bytes = torch_workspace_bytes(state.torch and replace(state.torch, workspace_bytes=None))
    settings_kib = {_WORKSPACE: str(usual_bytes // 1024), **environment}
    return {
        name: str(limit_bytes // 1024)
        for name in (_WORKSPACE, _SHARED_WORKSPACE)
        if most_bytes and (kib := settings_kib.get(name)) is not None
        # An env file may be for another shell, which lacks this one's larger setting.
        if most_bytes >= usual_bytes or not kib.isdecimal() or int(kib) * 1024 <= most_bytes
    }


def _interference(
    server: str, exports: Mapping[str, Export], environment: Mapping[str, str]
) -> Iterator[str]:
    found = [_INTERFERING[name] for name in exports]
    if server != "aiter" and "tunableop" not in exports:
        found.append(("PYTORCH_TUNABLEOP_ENABLED", "lets TunableOp overrule the override file"))
    for name, effect in found:
        if _is_on(environment, name):
            yield f"{name} {effect}. Unset it."


def _aiter_notes(server: str, environment: Mapping[str, str]) -> Iterator[str]:
    if (switch := _AITER_SWITCHES.get(server)) and not _is_on(environment, switch):
        yield f"{server} reads aiter's file only with {switch}=1. Else the other files serve it."
    if aiter_folder() is None:
        yield (
            "aiter is not installed here, so its file has none of aiter's own rows, and replaces "
            "them. Run `gemmtune export` beside aiter to keep both."
        )


def _is_on(environment: Mapping[str, str], name: str) -> bool:
    return environment.get(name, "").lower() not in ("", "0", "off", "false")


def _export_command(output: Path) -> str:
    return shlex.join(["gemmtune", "export", str(output)])
