"""Lists and runs the library's solutions for the stand-in's tests. Import it under the launcher."""

import ctypes
import functools
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from dataclasses import dataclass

import numpy as np

from . import hip_client as hip

__all__ = ["Problem"]

DATA_TYPES = {"f32": 0, "f16": 2, "bf16": 14, "f8": 28, "f8_fnuz": 1000}
OPERATIONS = {"N": 111, "T": 112}
COMPUTE_32F, EPILOGUE_BIAS, SCALE_BY_VECTOR, LAYOUT_ORDER = 2, 4, 3, 3
PRESHUFFLED_ORDERS = {1: 100, 2: 101}  # by the bytes in an element
TRANSA, TRANSB, EPILOGUE, BIAS, BIAS_TYPE, A_SCALE, B_SCALE = range(7)
A_SCALE_MODE, B_SCALE_MODE = 31, 32
WORKSPACE_BYTES = 128 << 20
ALGO_WORKSPACE_LIMIT_OFFSET = 16

Result = ctypes.c_char * 56  # hipblasLtMatmulHeuristicResult_t, which starts with the algo
GET_ALL_ALGOS = (
    "11getAllAlgosEPvNS_8GemmTypeE18hipblasOperation_tS2_11hipDataTypeS3_S3_S3_"
    "20hipblasComputeType_tRSt6vectorI33_hipblasLtMatmulHeuristicResult_tSaIS6_EE"
)
IS_SUPPORTED = (
    "21matmulIsAlgoSupportedEPvP27hipblasLtMatmulDescOpaque_tPKv"
    "P29hipblasLtMatrixLayoutOpaque_tS6_S4_S6_S6_R22_hipblasLtMatmulAlgo_tRm"
)
SOLUTION_NAME = "23getSolutionNameFromAlgoB5cxx11EPvR22_hipblasLtMatmulAlgo_t"


def extension(name: str, *arguments: object) -> int:
    return hip.library[f"_ZN13hipblaslt_ext{name}"](*arguments)


@functools.cache
def handle() -> c_void_p:
    return hip.create("hipblasLtCreate")


@dataclass
class Solution:
    algo: Result
    name: str


def encode(values: np.ndarray, data_type: str) -> np.ndarray:
    """For whole numbers from -2 to 2, which every type holds exactly."""
    if data_type == "bf16":
        return (values.astype("f4").view("u4") >> 16).astype("u2")
    if data_type.startswith("f8"):
        one = 0x40 if data_type == "f8_fnuz" else 0x38
        return np.array([0x88 + one, 0x80 + one, 0, one, 8 + one], "u1")[values + 2]
    return values.astype({"f16": "f2", "f32": "f4"}[data_type])


def decode(raw: bytes, data_type: str) -> np.ndarray:
    if data_type == "bf16":
        return (np.frombuffer(raw, "u2").astype("u4") << 16).view("f4")
    return np.frombuffer(raw, {"f16": "f2", "f32": "f4"}[data_type])


def preshuffle(weights: np.ndarray) -> np.ndarray:
    rows, depth = weights.shape
    piece = 16 // weights.itemsize
    return weights.reshape(rows // 16, 16, depth // piece, piece).transpose(0, 2, 1, 3)


def upload(values: np.ndarray) -> c_void_p:
    address = hip.allocate(values.nbytes)
    assert hip.copy(address, values.tobytes(), values.nbytes) == "Success"
    return address


class Problem:
    """A GEMM on random whole numbers, in the library's sizes: its n is aiter's M.

    `bias` is the type of the bias in memory, which the library is told only if `declare_bias`.
    """

    def __init__(
        self,
        types: str = "bf16 bf16",
        *,
        m: int = 48,
        n: int = 24,
        k: int = 1024,
        layout: str = "TN",
        scale: str | None = None,
        bias: str | None = None,
        declare_bias: bool = False,
        preshuffled: bool = False,
    ) -> None:
        self.input, self.output = types.split()
        self.operations = [OPERATIONS[letter] for letter in layout]
        self.description = hip.create("hipblasLtMatmulDescCreate", COMPUTE_32F, DATA_TYPES["f32"])
        self._set(TRANSA, c_int(self.operations[0]))
        self._set(TRANSB, c_int(self.operations[1]))

        random = np.random.default_rng(0)
        weights, tokens = random.integers(-2, 3, (m, k)), random.integers(-2, 3, (n, k))
        self.expected = tokens.astype("f4") @ weights.astype("f4").T
        a = encode(weights if layout[0] == "T" else weights.T, self.input)
        b = encode(tokens if layout[1] == "N" else tokens.T, self.input)
        self.a = upload(preshuffle(a) if preshuffled else a), self._layout(a, self.input)
        self.b = upload(b), self._layout(b, self.input)
        d = encode(np.zeros((n, m), int), self.output)
        self.d, self.d_bytes = (upload(d), self._layout(d, self.output)), d.nbytes
        self.workspace = hip.allocate(WORKSPACE_BYTES)

        if preshuffled:
            order = byref(c_int(PRESHUFFLED_ORDERS[a.itemsize]))
            hip.must(
                "hipblasLtMatrixLayoutSetAttribute", self.a[1], LAYOUT_ORDER, order, c_size_t(4)
            )
        if scale:
            self._add_scales(random, by_vector=scale == "vector")
        if bias:
            values = random.integers(-2, 3, m)
            self.expected += values
            self._set(EPILOGUE, c_int(EPILOGUE_BIAS))
            self._set(BIAS, upload(encode(values, bias)))
        if declare_bias:
            self._set(BIAS_TYPE, c_int(DATA_TYPES[bias]))

    def all_solutions(self) -> list[Solution]:
        vector = (c_void_p * 3)()
        types = [DATA_TYPES[each] for each in (self.input, self.input, self.output, self.output)]
        extension(GET_ALL_ALGOS, handle(), 1, *self.operations, *types, COMPUTE_32F, vector)
        addresses = range(vector[0] or 0, vector[1] or 0, ctypes.sizeof(Result))
        return [self._named(Result.from_address(address)) for address in addresses]

    def solutions(self, containing: str = "") -> list[Solution]:
        """Those that pass the support check."""
        named = (each for each in self.all_solutions() if containing in each.name)
        return [each for each in named if self.workspace_needed(each) is not None]

    def default(self) -> Solution:
        preference, result, found = hip.create("hipblasLtMatmulPreferenceCreate"), Result(), c_int()
        limit = byref(c_size_t(WORKSPACE_BYTES))
        hip.must("hipblasLtMatmulPreferenceSetAttribute", preference, 1, limit, c_size_t(8))
        hip.must(
            "hipblasLtMatmulAlgoGetHeuristic",
            *(handle(), self.description, self.a[1], self.b[1], self.d[1], self.d[1]),
            *(preference, 1, result, byref(found)),
        )
        assert found.value == 1, "the heuristic has no solution"
        return self._named(result)

    def workspace_needed(self, solution: Solution) -> int | None:
        needed = c_size_t()
        refused = extension(
            IS_SUPPORTED,
            *(handle(), self.description, byref(c_float(1)), self.a[1], self.b[1]),
            *(byref(c_float(0)), self.d[1], self.d[1], solution.algo, byref(needed)),
        )
        return None if refused or needed.value > WORKSPACE_BYTES else needed.value

    def is_right(self, solution: Solution, workspace_bytes: int = WORKSPACE_BYTES) -> bool:
        # 7.1.1 plans stream-K by the algo's limit alone, whatever size the call declares.
        algo = Result.from_buffer_copy(solution.algo)
        c_size_t.from_buffer(algo, ALGO_WORKSPACE_LIMIT_OFFSET).value = workspace_bytes
        hip.fill(self.d[0], 0xFF, self.d_bytes)
        hip.must(
            "hipblasLtMatmul",
            *(handle(), self.description, byref(c_float(1)), *self.a, *self.b, byref(c_float(0))),
            *(*self.d, *self.d, algo, self.workspace, c_size_t(workspace_bytes), None),
        )
        result = decode(hip.read(self.d[0].value, self.d_bytes), self.output)
        expected = self.expected.ravel()
        return bool((abs(result - expected) <= abs(expected) / 256).all())  # bf16's rounding

    def _add_scales(self, random: np.random.Generator, by_vector: bool) -> None:
        n, m = self.expected.shape
        of_a = random.choice([0.25, 0.5], m if by_vector else 1).astype("f4")
        of_b = random.choice([0.125, 0.5], n if by_vector else 1).astype("f4")
        self.expected *= of_b[:, None] * of_a
        self._set(A_SCALE, upload(of_a))
        self._set(B_SCALE, upload(of_b))
        if by_vector:
            self._set(A_SCALE_MODE, c_int(SCALE_BY_VECTOR))
            self._set(B_SCALE_MODE, c_int(SCALE_BY_VECTOR))

    def _set(self, attribute: int, value: c_int | c_void_p) -> None:
        size = c_size_t(ctypes.sizeof(value))
        hip.must("hipblasLtMatmulDescSetAttribute", self.description, attribute, byref(value), size)

    @staticmethod
    def _layout(values: np.ndarray, data_type: str) -> c_void_p:
        columns, rows = values.shape  # The library is column-major.
        sizes = hip.sizes(rows, columns, rows)
        return hip.create("hipblasLtMatrixLayoutCreate", DATA_TYPES[data_type], *sizes)

    @staticmethod
    def _named(algo: Result) -> Solution:
        string = (c_void_p * 4)()  # A std::string, returned through a hidden first argument.
        extension(SOLUTION_NAME, string, handle(), algo)
        return Solution(algo, ctypes.string_at(string[0], string[1]).decode())
