"""This module binds cuBLASLt, so that a real NVIDIA GPU can prove the shared engine."""

import ctypes
from ctypes import c_int, c_size_t, c_void_p
from pathlib import Path

from gemmtune.backends.cublaslt.solutions import SIGNATURES as SPACE_SIGNATURES
from gemmtune.backends.cublaslt.solutions import Catalogs, HeuristicResult
from gemmtune.backends.gpu import mapping
from gemmtune.backends.gpu.binding import Binding, Solutions
from gemmtune.backends.gpu.descriptors import Descriptors
from gemmtune.backends.gpu.native import Constants, Functions, bind, fingerprint, load_library
from gemmtune.backends.gpu.runtime import Runtime
from gemmtune.gemm import Activation, Device, DType, Shape

CONSTANTS = Constants(
    cudaErrorMemoryAllocation=2,
    cudaErrorNotReady=600,
    cudaMemcpyDefault=4,
    cudaStreamNonBlocking=1,
    cudaStreamCaptureModeThreadLocal=1,
    cudaDevAttrMultiProcessorCount=16,
    cudaDevAttrComputeCapabilityMajor=75,
    cudaDevAttrComputeCapabilityMinor=76,
    CUDA_R_32F=0,
    CUDA_R_16F=2,
    CUDA_R_16BF=14,
    CUDA_R_8F_E4M3=28,
    CUDA_R_8F_E5M2=29,
    CUDA_R_8I=3,
    CUDA_R_32I=10,
    CUBLAS_OP_N=0,
    CUBLAS_OP_T=1,
    CUBLAS_COMPUTE_32F=68,
    CUBLAS_COMPUTE_32F_FAST_TF32=77,
    CUBLAS_COMPUTE_32I=72,
    CUBLASLT_EPILOGUE_BIAS=4,
    CUBLASLT_EPILOGUE_RELU=2,
    CUBLASLT_EPILOGUE_RELU_BIAS=6,
    CUBLASLT_EPILOGUE_GELU=32,
    CUBLASLT_EPILOGUE_GELU_BIAS=36,
    CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT=5,
    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET=6,
    CUBLASLT_MATMUL_DESC_TRANSA=3,
    CUBLASLT_MATMUL_DESC_TRANSB=4,
    CUBLASLT_MATMUL_DESC_EPILOGUE=7,
    CUBLASLT_MATMUL_DESC_BIAS_POINTER=8,
    CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE=26,
    CUBLASLT_MATMUL_DESC_A_SCALE_POINTER=17,
    CUBLASLT_MATMUL_DESC_B_SCALE_POINTER=18,
    CUBLASLT_MATMUL_DESC_A_SCALE_MODE=31,
    CUBLASLT_MATMUL_DESC_B_SCALE_MODE=32,
    CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F=3,
    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES=1,
    CUBLASLT_REDUCTION_SCHEME_INPLACE=1,
    CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE=2,
    CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE=4,
    CUBLASLT_CLUSTER_SHAPE_1x1x1=2,
    CUBLASLT_CLUSTER_SHAPE_END=52,
    CUBLASLT_ALGO_CAP_SPLITK_SUPPORT=0,
    CUBLASLT_ALGO_CAP_REDUCTION_SCHEME_MASK=1,
    CUBLASLT_ALGO_CAP_CTA_SWIZZLING_SUPPORT=2,
    CUBLASLT_ALGO_CAP_TILE_IDS=6,
    CUBLASLT_ALGO_CAP_CUSTOM_OPTION_MAX=7,
    CUBLASLT_ALGO_CAP_STAGES_IDS=13,
    CUBLASLT_ALGO_CONFIG_ID=0,
    CUBLASLT_ALGO_CONFIG_TILE_ID=1,
    CUBLASLT_ALGO_CONFIG_SPLITK_NUM=2,
    CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME=3,
    CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING=4,
    CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION=5,
    CUBLASLT_ALGO_CONFIG_STAGES_ID=6,
    CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID=7,
    CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID=8,
)

_PROPERTIES_BYTES = 4096  # more than any cudaDeviceProp; the name comes first in all of them


class Cublaslt(Binding):
    """This binding loads cuBLASLt and the CUDA runtime."""

    constants = CONSTANTS
    result_type = HeuristicResult

    def __init__(self, override: Path | None) -> None:
        majors = (13, 12)
        cudart, _ = load_library("libcudart", [f"libcudart.so.{major}" for major in majors])
        fallbacks = [f"libcublasLt.so.{major}" for major in majors]
        library, self._path = load_library("libcublasLt", fallbacks, override)
        super().__init__(library, "cublasLt", Runtime(cudart, "cuda", CONSTANTS))
        self._version = bind(library, "cublasLtGetVersion", (c_size_t,))
        self._properties = bind(cudart, "cudaGetDeviceProperties", (c_int, c_void_p, c_int))
        self._catalogs = Catalogs(self, Functions(library, "cublasLt", SPACE_SIGNATURES))

    def device(self, number: int) -> Device:
        properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)
        self.runtime.check(self._properties(properties, number))
        major, minor, processors = (
            self.runtime.attribute(f"DevAttr{name}", number)
            for name in ("ComputeCapabilityMajor", "ComputeCapabilityMinor", "MultiProcessorCount")
        )
        address, model = self.runtime.pci_address(number), properties.value.decode()
        return Device(number, address, model, f"sm_{major}{minor}", processors)

    def mapping_calls(self) -> Functions:
        driver, _ = load_library("libcuda", ["libcuda.so.1"])
        return Functions(driver, "cu", mapping.SIGNATURES)

    def identify_build(self) -> tuple[str, str]:
        version = self._version()
        dotted = f"{version // 10000}.{version // 100 % 100}.{version % 100}"
        return dotted, fingerprint([self._path])

    def missing_feature(self, shape: Shape) -> str | None:
        for dtype in (shape.dtype, shape.b_dtype, shape.out_dtype, shape.bias_type):
            if dtype in (DType.FP8_FNUZ, DType.BF8_FNUZ):
                return f"cuBLASLt has no {dtype.value}"
        if shape.activation is Activation.SILU:
            return "cuBLASLt has no fused SiLU"
        if shape.bias and (shape.dtype.is_integer or (shape.bias_type and not shape.dtype.is_fp8)):
            return f"cuBLASLt has no {shape.bias_dtype.value} bias for these types"
        if shape.out_dtype is DType.INT32 and shape.beta not in (0, 1):
            return "cuBLASLt takes only a beta of 0 or 1 with an int32 output"
        if shape.preshuffled:
            return "cuBLASLt takes no preshuffled weights"
        return None

    def scalar_dtype(self, shape: Shape) -> DType:
        return DType.INT32 if shape.out_dtype is DType.INT32 else DType.FP32

    def enumerate(self, descriptors: Descriptors) -> Solutions:
        return self._catalogs.solutions(descriptors)
