"""Narrows the user's device masks to one GPU."""

from collections.abc import Mapping

from gemmtune.gemm import Device

MASK_VARIABLES = (
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)

# Set for a process that starts with its mask, which it must not narrow again.
ALREADY_MASKED = "GEMMTUNE_ALREADY_MASKED"


def single_device_mask(backend: str, device: Device, environ: Mapping[str, str]) -> dict[str, str]:
    """The one variable that, with all other masks removed, shows a process only `device`."""
    if backend == "hipblaslt":
        # HIP indexes into what ROCr leaves, and reads CUDA's variable only without its own.
        hip_mask = environ.get("HIP_VISIBLE_DEVICES", environ.get("CUDA_VISIBLE_DEVICES"))
        entry = _entry(hip_mask, device.number)
        if entry.isdigit():
            entry = _entry(environ.get("ROCR_VISIBLE_DEVICES"), int(entry))
        return {"ROCR_VISIBLE_DEVICES": entry}
    if backend == "cublaslt":
        return {"CUDA_VISIBLE_DEVICES": _entry(environ.get("CUDA_VISIBLE_DEVICES"), device.number)}
    return {}


def variables_to_start_masked(
    backend: str, device: Device, environ: Mapping[str, str]
) -> dict[str, str | None]:
    """None removes a variable."""
    mask = single_device_mask(backend, device, environ)
    return {**dict.fromkeys(MASK_VARIABLES), **mask, ALREADY_MASKED: "1"}


def hip_mask_for_ray(environ: Mapping[str, str]) -> dict[str, str]:
    """Ray refuses ROCr's mask unless HIP's is set too. This one hides no further GPU."""
    rocr_mask = environ.get("ROCR_VISIBLE_DEVICES")
    if rocr_mask is None or "HIP_VISIBLE_DEVICES" in environ:
        return {}
    positions = ",".join(str(n) for n, entry in enumerate(rocr_mask.split(",")) if entry)
    return {"HIP_VISIBLE_DEVICES": environ.get("CUDA_VISIBLE_DEVICES", positions)}


def describe_masks(environ: Mapping[str, str]) -> str:
    return ", ".join(f'{name}="{environ[name]}"' for name in MASK_VARIABLES if name in environ)


def _entry(mask: str | None, position: int) -> str:
    if mask is None:
        return str(position)
    distinct_entries = list(dict.fromkeys(entry.strip() for entry in mask.split(",")))
    return distinct_entries[position]
