"""These types are how a backend describes itself to the registry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gemmtune.backends.gpu.binding import Binding
from gemmtune.backends.protocol import Backend
from gemmtune.gemm import Device, Shape


@dataclass(frozen=True)
class GpuLibrary:
    """This entry describes a GPU's GEMM library, which can be the main backend of a run."""

    # Users give this name to --backend.
    name: str
    # This loads the library, from the user's own file if there is one.
    load_binding: Callable[[Path | None], Binding]
    # This says whether the machine has such a GPU, even if the library cannot use it.
    gpu_is_present: Callable[[], bool]
    # The library's runtime hides the GPUs that these variables leave out.
    mask_variables: tuple[str, ...]
    # Given the user's environment, this returns the variable that shows a process just one GPU.
    single_device_mask: Callable[[Device, Mapping[str, str]], dict[str, str]]
    # This attribute of torch.version is set if torch was built for the library's runtime.
    torch_version_attribute: str
    # A file given to --library is this library if its name holds this text.
    file_name_part: str | None = None


@dataclass(frozen=True)
class FurtherBackend:
    """This entry describes a backend that takes some kinds of call in place of the main one."""

    # It runs beside the main backends that have these names.
    beside: tuple[str, ...]
    # This says whether it takes a call. No two further backends may take the same call.
    takes: Callable[[Shape], bool]
    # This opens it on the worker's device. It gets the main backend, whose memory it may share.
    open: Callable[[Device, Backend], Backend]
