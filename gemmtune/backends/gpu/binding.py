"""What hipBLASLt and cuBLASLt share, and the little that each must supply."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Mapping
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import TYPE_CHECKING, Any, ClassVar

from gemmtune.backends.gpu.native import Constants, Functions, Signatures
from gemmtune.backends.gpu.runtime import Runtime
from gemmtune.backends.protocol import DeviceError
from gemmtune.gemm import Device, DType, Family, Shape, Solution

if TYPE_CHECKING:
    from gemmtune.backends.gpu.descriptors import Descriptors

Algo = Any  # the library's own ctypes structure for a solution

SIGNATURES: Signatures = {
    "Create": (c_int, c_void_p),
    "MatrixLayoutCreate": (c_int, c_void_p, c_int, c_uint64, c_uint64, c_int64),
    "MatrixLayoutSetAttribute": (c_int, c_void_p, c_int, c_void_p, c_size_t),
    "MatrixLayoutDestroy": (c_int, c_void_p),
    "MatmulDescCreate": (c_int, c_void_p, c_int, c_int),
    "MatmulDescSetAttribute": (c_int, c_void_p, c_int, c_void_p, c_size_t),
    "MatmulDescDestroy": (c_int, c_void_p),
    "MatmulPreferenceCreate": (c_int, c_void_p),
    "MatmulPreferenceSetAttribute": (c_int, c_void_p, c_int, c_void_p, c_size_t),
    "MatmulPreferenceDestroy": (c_int, c_void_p),
    "MatmulAlgoGetHeuristic": (c_int, *[c_void_p] * 7, c_int, c_void_p, c_void_p),
    "Matmul": (c_int, *[c_void_p] * 14, c_size_t, c_void_p),
}

_DATA_TYPE_NAMES = {
    DType.FP32: "R_32F",
    DType.FP16: "R_16F",
    DType.BF16: "R_16BF",
    DType.FP8: "R_8F_E4M3",
    DType.FP8_FNUZ: "R_8F_E4M3_FNUZ",
}


def heuristic_result_type(algo_type: type[ctypes.Structure]) -> Any:
    class HeuristicResult(ctypes.Structure):
        _fields_ = (
            ("algo", algo_type),
            ("workspaceSize", c_size_t),
            ("state", c_int),
            ("wavesCount", c_float),
            ("reserved", c_int * 4),
        )

    return HeuristicResult


class Solutions(ABC):
    """The solutions that a library offers for one shape."""

    suggested: list[int]

    @property
    @abstractmethod
    def space(self) -> Mapping[int, Family]: ...

    @abstractmethod
    def describe(self, index: int) -> Solution | None: ...

    @abstractmethod
    def prepare(self, index: int) -> tuple[Algo, int] | None:
        """What to launch and its workspace in bytes, if it passes the library's support check."""

    def roundings(self, index: int) -> int:
        """How often the solution rounds a sum to the output type."""
        return 1


class Binding(ABC):
    """Names, constants, structures and the enumeration of solutions. Loading touches no GPU."""

    constants: ClassVar[Constants]
    result_type: ClassVar[Any]

    def __init__(self, library: ctypes.CDLL, prefix: str, runtime: Runtime) -> None:
        self.call = Functions(library, prefix, SIGNATURES)
        self.runtime = runtime
        self.handle = c_void_p()

    def create_handle(self) -> None:
        if status := self.call.Create(byref(self.handle)):
            raise DeviceError(f"the library could not create its handle (status {status})")

    def data_type(self, dtype: DType) -> int:
        return self.constants[_DATA_TYPE_NAMES[dtype]]

    def devices(self) -> list[Device]:
        return [self.device(number) for number in range(self.runtime.device_count())]

    @abstractmethod
    def device(self, number: int) -> Device: ...

    @abstractmethod
    def mapping_calls(self) -> Functions:
        """The runtime's virtual memory functions."""

    @abstractmethod
    def identify_build(self) -> tuple[str, str]:
        """The loaded library's version and fingerprint. Raises if it cannot serve this GPU."""

    @abstractmethod
    def missing_feature(self, shape: Shape) -> str | None:
        """Why this build cannot be asked for the shape, if so."""

    @abstractmethod
    def enumerate(self, descriptors: Descriptors) -> Solutions: ...
