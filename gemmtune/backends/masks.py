"""This module narrows the user's device masks, such as HIP_VISIBLE_DEVICES, to one GPU."""

from collections.abc import Mapping
from itertools import chain

from gemmtune.backends.registry import GPU_LIBRARIES
from gemmtune.gemm import Device

_EACH_LIBRARYS_VARIABLES = [library.mask_variables for library in GPU_LIBRARIES.values()]
MASK_VARIABLES = tuple(dict.fromkeys(chain.from_iterable(_EACH_LIBRARYS_VARIABLES)))

# This variable is set for a process that starts with its mask, which it must not narrow again.
ALREADY_MASKED = "GEMMTUNE_ALREADY_MASKED"


def single_device_mask(backend: str, device: Device, environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the one variable that, with all other masks removed, shows a process only `device`.

    A core of the CPU needs none.
    """
    if backend not in GPU_LIBRARIES:
        return {}
    return GPU_LIBRARIES[backend].single_device_mask(device, environ)


def variables_to_start_masked(
    backend: str, device: Device, environ: Mapping[str, str]
) -> dict[str, str | None]:
    """Returns the changes to the environment with which a new process sees only `device`.

    A value of None means that the variable is to be removed.
    """
    changes: dict[str, str | None] = dict.fromkeys(MASK_VARIABLES)
    changes.update(single_device_mask(backend, device, environ))
    changes[ALREADY_MASKED] = "1"
    return changes


def hip_mask_for_ray(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns a HIP mask that hides no further GPU, if the user has set only ROCr's.

    Ray refuses ROCr's mask unless HIP's is set too.
    """
    rocr_mask = environ.get("ROCR_VISIBLE_DEVICES")
    if rocr_mask is None or "HIP_VISIBLE_DEVICES" in environ:
        return {}
    positions = ",".join(str(n) for n, entry in enumerate(rocr_mask.split(",")) if entry)
    return {"HIP_VISIBLE_DEVICES": environ.get("CUDA_VISIBLE_DEVICES", positions)}


def describe_masks(environ: Mapping[str, str]) -> str:
    """Lists the masks that are set, for a message. The text is empty if there is none."""
    return ", ".join(f'{name}="{environ[name]}"' for name in MASK_VARIABLES if name in environ)
