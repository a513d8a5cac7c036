"""This module finds shared libraries, binds their functions and fingerprints their files."""

import ctypes
import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gemmtune.errors import UnusableDeviceError

Signatures = Mapping[str, tuple[Any, ...]]  # name -> (result type, *argument types)

_VENDOR_PREFIX = re.compile(r"^(HIPBLASLT_|HIPBLAS_|HIP_|hip|CUBLASLT_|CUBLAS_|CUDA_|cuda)")
_FINGERPRINT_END_BYTES = 64 << 10


class Constants:
    """These constants are declared under their C names, and read without the vendor's prefix."""

    def __init__(self, **by_c_name: int) -> None:
        self.by_c_name = by_c_name
        self._values = {_VENDOR_PREFIX.sub("", name): value for name, value in by_c_name.items()}

    def __getitem__(self, name: str) -> int:
        return self._values[name]

    def get(self, name: str, otherwise: int) -> int:
        return self._values.get(name, otherwise)


class Functions:
    """This class offers a library's functions as attributes, named without the vendor's prefix."""

    def __init__(self, library: ctypes.CDLL, prefix: str, signatures: Signatures) -> None:
        for name, signature in signatures.items():
            setattr(self, name, bind(library, prefix + name, signature))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name} has no declared signature")


def bind(library: ctypes.CDLL, symbol: str, signature: tuple[Any, ...]) -> Any:
    """Returns a library's function with its types declared, or raises if the library lacks it."""
    try:
        function = library[symbol]
    except AttributeError:
        raise UnusableDeviceError(
            f"{library._name} has no {symbol}; gemmtune needs ROCm 6.2, CUDA 12 or newer"
        ) from None
    function.restype, *argument_types = signature
    function.argtypes = argument_types
    return function


def loaded_paths(stem: str) -> list[Path]:
    """Returns the files named like `stem`.so that this process has loaded."""
    name = re.compile(rf"(/.*/{re.escape(stem)}(-[0-9a-f]+)?\.so[.\d]*)$", re.MULTILINE)
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    return list(dict.fromkeys(Path(found[1]) for found in name.finditer(maps)))


def load_library(
    stem: str, fallbacks: Sequence[str], override: Path | None = None
) -> tuple[ctypes.CDLL, Path]:
    """Loads a library, and returns it with its path.

    It takes the override, else the copy that torch has loaded, else the first fallback that loads.
    """
    already_loaded = loaded_paths(stem)
    mode = ctypes.DEFAULT_MODE
    if override and already_loaded:
        mode |= os.RTLD_DEEPBIND  # or its calls to itself would land in torch's copy
    candidates: Sequence[Path | str] = fallbacks
    if override:
        candidates = [override]
    elif already_loaded:
        candidates = already_loaded
    failures = []
    for candidate in candidates:
        try:
            library = ctypes.CDLL(str(candidate), mode)
        except OSError as error:
            failures.append(str(error))
        else:
            return library, override.resolve() if override else loaded_paths(stem)[0]
    # A library that is there but broken says more than one that is absent.
    cause = min(failures, key=lambda text: stem in text and "No such file" in text)
    raise UnusableDeviceError(f"cannot load {stem}: {cause}")


def fingerprint(files: Iterable[Path]) -> str:
    """Returns a hash that tells builds apart.

    It covers each file's size and both its ends, which is where build ids and indices lie.
    """
    digest = hashlib.sha256()
    for path in files:
        size_bytes = path.stat().st_size
        with path.open("rb") as file:
            digest.update(b"%d:" % size_bytes + file.read(_FINGERPRINT_END_BYTES))
            file.seek(max(0, size_bytes - _FINGERPRINT_END_BYTES))
            digest.update(file.read())
    return digest.hexdigest()[:16]
