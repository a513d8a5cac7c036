"""Enumerates cuBLASLt's solutions, which are combinations of settings rather than a list."""

import ctypes
import math
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_uint16, c_uint32, c_void_p
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from gemmtune.backends.binding import Binding, Solutions, heuristic_result_type
from gemmtune.backends.descriptors import Descriptors
from gemmtune.backends.native import Functions, Signatures
from gemmtune.backends.placement import WORKSPACE_BYTES
from gemmtune.gemm import DType, Solution


class MatmulAlgo(ctypes.Structure):
    _fields_ = (("data", ctypes.c_uint64 * 8),)


HeuristicResult = heuristic_result_type(MatmulAlgo)

SIGNATURES: Signatures = {
    "MatmulAlgoGetIds": (c_int, c_void_p, *[c_int] * 7, c_void_p, c_void_p),
    "MatmulAlgoInit": (c_int, c_void_p, *[c_int] * 7, c_void_p),
    "MatmulAlgoCheck": (c_int, *[c_void_p] * 8),
    "MatmulAlgoCapGetAttribute": (c_int, c_void_p, c_int, c_void_p, c_size_t, c_void_p),
    "MatmulAlgoConfigGetAttribute": (c_int, c_void_p, c_int, c_void_p, c_size_t, c_void_p),
    "MatmulAlgoConfigSetAttribute": (c_int, c_void_p, c_int, c_void_p, c_size_t),
}

SPLITS = (2, 3, 4, 5, 6, 8, 12, 16, 24, 32)  # the library takes any number
_SUGGESTIONS = 16
_MAX_ALGO_IDS = 256


class Config(NamedTuple):
    algo: int
    tile: int = 0
    stages: int = 0
    cluster: int = 0
    custom: int = 0
    inner: int = 0
    splits: int = 1
    reduction: int = 0
    swizzle: int = 0

    @property
    def packed(self) -> int:
        """cuBLASLt has no solution index, so the settings themselves make one."""
        index = 0
        for value, (_, _, bits) in zip(self, _FIELDS, strict=True):
            index = index << bits | value & (1 << bits) - 1
        return index


# For each field of Config: its attribute, its C type and its bits in the index.
_FIELDS = (
    ("ID", c_int, 10),
    ("TILE_ID", c_uint32, 10),
    ("STAGES_ID", c_uint32, 6),
    ("CLUSTER_SHAPE_ID", c_uint16, 6),
    ("CUSTOM_OPTION", c_uint32, 10),
    ("INNER_SHAPE_ID", c_uint16, 3),
    ("SPLITK_NUM", c_int, 12),
    ("REDUCTION_SCHEME", c_uint32, 3),
    ("CTA_SWIZZLING", c_uint32, 1),
)


class Catalogs:
    """Finding the valid combinations is slow, so shapes that allow the same ones share them."""

    def __init__(self, binding: Binding, call: Functions) -> None:
        self._binding, self._call = binding, call
        self._catalogs: dict[object, dict[int, Config]] = {}

    def solutions(self, descriptors: Descriptors) -> Solutions:
        shape = descriptors.shape
        sizes = (shape.a.ld, shape.b.ld, shape.d.ld, shape.n, shape.k)
        family = (
            replace(shape.layer, n=1, k=1, lda=None, ldd=None),
            tuple(math.gcd(size, 16) for size in sizes),
            (shape.m == 1, shape.n == 1),  # these have kernels of their own
        )
        algos = _Algos(self._binding, self._call, descriptors)
        if family not in self._catalogs:
            self._catalogs[family] = {config.packed: config for config in algos.combinations()}
        return _CublasltSolutions(
            algos, self._catalogs[family], descriptors.heuristic(_SUGGESTIONS)
        )


class _Algos:
    """Builds, reads and checks the library's opaque algo structures for one shape."""

    def __init__(self, binding: Binding, call: Functions, described: Descriptors) -> None:
        self._binding, self._call, self._constants = binding, call, binding.constants
        self._problem = (described.matmul, described.a, described.b, described.d, described.d)
        self._out_dtype = described.shape.out_dtype
        inputs, outputs = map(binding.data_type, (described.shape.dtype, self._out_dtype))
        compute = self._constants["COMPUTE_32F"], binding.data_type(DType.FP32)
        self._types = (*compute, inputs, inputs, outputs, outputs)
        self._attributes = [self._constants[f"ALGO_CONFIG_{name}"] for name, _, _ in _FIELDS]
        self._result = HeuristicResult()

    def build(self, config: Config) -> MatmulAlgo:
        algo = MatmulAlgo()
        self._call.MatmulAlgoInit(self._binding.handle, *self._types, config.algo, byref(algo))
        for field in range(1, len(config)):
            self._set(algo, field, config[field])
        return algo

    def read(self, algo: MatmulAlgo) -> Config:
        values = [c_type() for _, c_type, _ in _FIELDS]
        for attribute, value in zip(self._attributes, values, strict=True):
            self._call.MatmulAlgoConfigGetAttribute(
                byref(algo), attribute, byref(value), ctypes.sizeof(value), byref(c_size_t())
            )
        return Config(*(value.value for value in values))

    def is_supported(self, algo: MatmulAlgo) -> bool:
        status = self._call.MatmulAlgoCheck(
            self._binding.handle, *self._problem, byref(algo), byref(self._result)
        )
        return bool(status == 0 and self._result.workspaceSize <= WORKSPACE_BYTES)

    def rounds_partial_sums(self, reduction: int) -> bool:
        in_fp32 = (0, self._constants["REDUCTION_SCHEME_COMPUTE_TYPE"])
        return reduction not in in_fp32 and self._out_dtype is not DType.FP32

    def combinations(self) -> Iterator[Config]:
        ids, count = (c_int * _MAX_ALGO_IDS)(), c_int()
        self._call.MatmulAlgoGetIds(self._binding.handle, *self._types, len(ids), ids, byref(count))
        for algo_id in ids[: count.value]:
            algo = self.build(Config(algo_id))
            launch_settings = list(
                product(self._splits(algo), self._range(algo, "CTA_SWIZZLING_SUPPORT"))
            )
            for kernel in self._kernels(algo_id, algo):
                # Whether a split fits depends on the shape, and is checked before each launch.
                for (splits, reduction), swizzle in launch_settings:
                    yield Config(*kernel[:6], splits, reduction, swizzle)

    def _kernels(self, algo_id: int, algo: MatmulAlgo) -> Iterator[Config]:
        first, end = (self._constants[f"CLUSTER_SHAPE_{name}"] for name in ("1x1x1", "END"))
        cluster_field = Config._fields.index("cluster")
        for tile, stages, custom in product(
            self._capability(algo, "TILE_IDS"),
            self._capability(algo, "STAGES_IDS"),
            self._range(algo, "CUSTOM_OPTION_MAX"),
        ):
            config = Config(algo_id, tile, stages, custom=custom)
            candidate = self.build(config)
            for cluster in (0, *range(first, end)):
                self._set(candidate, cluster_field, cluster)
                if self.is_supported(candidate):
                    yield config._replace(cluster=cluster)

    def _splits(self, algo: MatmulAlgo) -> list[tuple[int, int]]:
        if not self._capability(algo, "SPLITK_SUPPORT")[0]:
            return [(1, 0)]
        offered = self._capability(algo, "REDUCTION_SCHEME_MASK")[0]
        schemes = [
            self._constants[f"REDUCTION_SCHEME_{name}"]
            for name in ("INPLACE", "COMPUTE_TYPE", "OUTPUT_TYPE")
        ]
        # A solution that sums in 16 bits computes something less exact than was asked for.
        exact = [each for each in schemes if each & offered and not self.rounds_partial_sums(each)]
        return [(1, 0), *product(SPLITS, exact)]

    def _range(self, algo: MatmulAlgo, maximum: str) -> range:
        return range(self._capability(algo, maximum)[0] + 1)

    def _capability(self, algo: MatmulAlgo, name: str) -> list[int]:
        """A number or a list of them; [0] where the algo has none."""
        attribute, size_bytes = self._constants[f"ALGO_CAP_{name}"], c_size_t()
        self._call.MatmulAlgoCapGetAttribute(byref(algo), attribute, None, 0, byref(size_bytes))
        values = (c_uint32 * max(1, size_bytes.value // 4))()
        self._call.MatmulAlgoCapGetAttribute(
            byref(algo), attribute, values, ctypes.sizeof(values), byref(size_bytes)
        )
        return list(values)

    def _set(self, algo: MatmulAlgo, field: int, value: int) -> None:
        cell = _FIELDS[field][1](value)
        self._call.MatmulAlgoConfigSetAttribute(
            byref(algo), self._attributes[field], byref(cell), ctypes.sizeof(cell)
        )


class _CublasltSolutions(Solutions):
    def __init__(self, algos: _Algos, catalog: dict[int, Config], ranked: list[MatmulAlgo]) -> None:
        self._algos = algos
        self._configs = dict(catalog)
        self._ranked: dict[int, MatmulAlgo] = {}
        for algo in ranked:
            config = algos.read(algo)
            self._ranked.setdefault(config.packed, algo)
            self._configs[config.packed] = config
        self.space, self.suggested = self._configs, list(self._ranked)

    def describe(self, index: int) -> Solution:
        config = self._configs[index]
        kernel = "algo{}_tile{}_stages{}_cluster{}_custom{}_inner{}".format(*config[:6])
        settings = "splitk{}_reduction{}_swizzle{}".format(*config[6:])
        return Solution(index, f"{kernel}_{settings}", kernel)

    def supported_algo(self, index: int) -> MatmulAlgo | None:
        algo = self._ranked.get(index) or self._algos.build(self._configs[index])
        return algo if self._algos.is_supported(algo) else None

    def roundings(self, index: int) -> int:
        config = self._configs[index]
        return max(1, config.splits) if self._algos.rounds_partial_sums(config.reduction) else 1
