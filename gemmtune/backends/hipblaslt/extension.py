"""This module calls hipBLASLt's C++ extension through its mangled names (x86-64, libstdc++)."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any

from gemmtune.backends.gpu.library import heuristic_result_type
from gemmtune.backends.gpu.native import bind
from gemmtune.gemm import Solution


class MatmulAlgo(ctypes.Structure):
    """This is hipBLASLt's hipblasLtMatmulAlgo_t."""

    _fields_ = (("data", ctypes.c_uint8 * 16), ("max_workspace_bytes", c_size_t))


class StdVector(ctypes.Structure):
    """This is how libstdc++ lays out a std::vector."""

    _fields_ = (("begin", c_void_p), ("end", c_void_p), ("capacity_end", c_void_p))


class StdString(ctypes.Structure):
    """This is how libstdc++ lays out a std::string, whose text is `inline` if it is short."""

    _fields_ = (("text", c_void_p), ("length", c_size_t), ("inline", ctypes.c_char * 16))


HeuristicResult = heuristic_result_type(MatmulAlgo)

_ALGO = "R22_hipblasLtMatmulAlgo_t"
# A function that returns a string takes the place for it as a hidden first argument.
_RETURNS_NAME = (c_void_p, c_void_p, c_void_p, c_void_p)
FUNCTIONS: dict[str, tuple[str, tuple[Any, ...]]] = {
    "getAllAlgos": (
        "EPvNS_8GemmTypeE18hipblasOperation_tS2_11hipDataTypeS3_S3_S3_20hipblasComputeType_t"
        "RSt6vectorI33_hipblasLtMatmulHeuristicResult_tSaIS6_EE",
        (c_int, c_void_p, *[c_int] * 8, c_void_p),
    ),
    "getAlgosFromIndex": (
        "EPvRSt6vectorIiSaIiEERS1_I33_hipblasLtMatmulHeuristicResult_tSaIS5_EE",
        (c_int, c_void_p, c_void_p, c_void_p),
    ),
    "matmulIsAlgoSupported": (
        "EPvP27hipblasLtMatmulDescOpaque_tPKvP29hipblasLtMatrixLayoutOpaque_t"
        f"S6_S4_S6_S6_{_ALGO}Rm",
        (c_int, *[c_void_p] * 10),
    ),
    "getIndexFromAlgo": (f"E{_ALGO}", (c_int, c_void_p)),
    "getKernelNameFromAlgo": (f"B5cxx11EPv{_ALGO}", _RETURNS_NAME),
    "getSolutionNameFromAlgo": (f"B5cxx11EPv{_ALGO}", _RETURNS_NAME),
}
PLAIN_GEMM = 1  # hipblaslt_ext::GemmType::HIPBLASLT_GEMM


def mangled_name(function: str) -> str:
    return f"_ZN13hipblaslt_ext{len(function)}{function}{FUNCTIONS[function][0]}"


class Extension:
    """This class lists, names and checks solutions, which hipBLASLt's C interface cannot do."""

    def __init__(self, library: ctypes.CDLL, handle: c_void_p) -> None:
        self._handle = handle
        self._call = {
            name: bind(library, mangled_name(name), signature)
            for name, (_, signature) in FUNCTIONS.items()
        }
        self._delete = bind(library, "_ZdlPv", (None, c_void_p))

    def all_algos(self, *operations_and_types: int) -> list[MatmulAlgo]:
        """Lists the solutions for two transposes, the types of A to D, and a compute type."""
        results = StdVector()
        self._call["getAllAlgos"](self._handle, PLAIN_GEMM, *operations_and_types, byref(results))
        return self._take_algos(results)

    def algo_from_index(self, index: int) -> MatmulAlgo | None:
        """Returns the algo of an index, which must be this build's: another's can crash it."""
        element, results = c_int(index), StdVector()
        end = ctypes.addressof(element) + ctypes.sizeof(element)
        indices = StdVector(ctypes.addressof(element), end, end)
        self._call["getAlgosFromIndex"](self._handle, byref(indices), byref(results))
        return next(iter(self._take_algos(results)), None)

    def workspace_if_supported(
        self, algo: MatmulAlgo, *problem: Any, limit_bytes: int | None = None
    ) -> int | None:
        """Returns the bytes of workspace that the algo asks for, or None if it is not supported."""
        workspace_bytes = c_size_t()
        scratch = MatmulAlgo.from_buffer_copy(algo)  # the check writes to it
        if limit_bytes is not None:
            scratch.max_workspace_bytes = limit_bytes
        status = self._call["matmulIsAlgoSupported"](
            self._handle, *problem, byref(scratch), byref(workspace_bytes)
        )
        return None if status else workspace_bytes.value

    def index_of(self, algo: MatmulAlgo) -> int:
        index: int = self._call["getIndexFromAlgo"](byref(algo))
        return index

    def describe(self, algo: MatmulAlgo) -> Solution:
        index = self.index_of(algo)
        name = self._take_name("getSolutionNameFromAlgo", algo)
        # Nameless kernels must not all share one quarantine entry.
        kernel = self._take_name("getKernelNameFromAlgo", algo) or f"solution_{index}"
        return Solution(index, name or kernel, kernel)

    def _take_algos(self, results: StdVector) -> list[MatmulAlgo]:
        """Copies the algos out of a vector that the library filled, and frees its memory."""
        if not results.begin:
            return []
        starts = range(results.begin, results.end, ctypes.sizeof(HeuristicResult))
        algos = [MatmulAlgo.from_buffer_copy(MatmulAlgo.from_address(start)) for start in starts]
        self._delete(results.begin)
        return algos

    def _take_name(self, function: str, algo: MatmulAlgo) -> str:
        """Calls a function that returns a std::string, and frees the string's memory."""
        string = StdString()
        self._call[function](byref(string), self._handle, byref(algo))
        name = ctypes.string_at(string.text, string.length).decode(errors="replace")
        if string.text != ctypes.addressof(string) + StdString.inline.offset:
            self._delete(string.text)
        return name
