"""These tests check our constants, signatures, offsets and mangled names against real headers."""

import ctypes
import re
from ctypes import c_float, c_int, c_size_t, c_void_p

from gemmtune.backends.cublaslt import binding as cublaslt
from gemmtune.backends.cublaslt import solutions as cublaslt_solutions
from gemmtune.backends.gpu import library, mapping, runtime
from gemmtune.backends.hipblaslt import binding as hipblaslt
from gemmtune.backends.hipblaslt import extension
from tests.backends.headers import (
    compile_object,
    constants,
    references,
    signatures,
    structure,
    undefined_symbols,
)
from tests.support import needs

EXTENSION = {name: types for name, (_, types) in extension.FUNCTIONS.items()}
AMD_DECLARATIONS = [
    *constants(hipblaslt.CONSTANTS.by_c_name),
    *constants({"hipblaslt_ext::GemmType::HIPBLASLT_GEMM": extension.PLAIN_GEMM}),
    *constants({"sizeof(std::string)": ctypes.sizeof(extension.StdString)}),
    *constants({"sizeof(std::vector<int>)": ctypes.sizeof(extension.StdVector)}),
    *signatures("hip", runtime.SIGNATURES),
    *signatures("hip", mapping.SIGNATURES),
    *constants(
        {
            "hipMemAllocationTypePinned": mapping.PINNED,
            "hipMemLocationTypeDevice": mapping.ON_DEVICE,
            "hipMemAccessFlagsProtReadWrite": mapping.READ_WRITE,
            "hipMemAllocationGranularityRecommended": mapping.RECOMMENDED_GRANULARITY,
        }
    ),
    *structure("hipMemLocation", mapping.Location),
    *structure("hipMemAllocationProp", mapping.AllocationProperties),
    *structure("hipMemAccessDesc", mapping.AccessDescription),
    *signatures("hipblasLt", library.SIGNATURES),
    *signatures("", hipblaslt.SIGNATURES),
    *signatures("hipblaslt_ext::", EXTENSION),
    *structure("hipDeviceProp_tR0600", hipblaslt.DeviceProperties),
    *structure("hipblasLtMatmulAlgo_t", extension.MatmulAlgo),
    *structure("hipblasLtMatmulHeuristicResult_t", extension.HeuristicResult),
    *references(f"hipblaslt_ext::{name}" for name in EXTENSION),
]
NVIDIA_DECLARATIONS = [
    *constants(cublaslt.CONSTANTS.by_c_name),
    *signatures("cuda", runtime.SIGNATURES),
    *constants(
        {
            "CU_MEM_ALLOCATION_TYPE_PINNED": mapping.PINNED,
            "CU_MEM_LOCATION_TYPE_DEVICE": mapping.ON_DEVICE,
            "CU_MEM_ACCESS_FLAGS_PROT_READWRITE": mapping.READ_WRITE,
            "CU_MEM_ALLOC_GRANULARITY_RECOMMENDED": mapping.RECOMMENDED_GRANULARITY,
        }
    ),
    *structure("CUmemLocation", mapping.Location),
    *structure("CUmemAllocationProp", mapping.AllocationProperties),
    *structure("CUmemAccessDesc", mapping.AccessDescription),
    *signatures("cublasLt", library.SIGNATURES),
    *signatures("cublasLt", cublaslt_solutions.SIGNATURES),
    *structure("cublasLtMatmulAlgo_t", cublaslt_solutions.MatmulAlgo),
    *structure("cublasLtMatmulHeuristicResult_t", cublaslt_solutions.HeuristicResult),
]


def compile_for_amd(path, lines):
    headers = ["hip/hip_runtime_api.h", "hipblaslt/hipblaslt.h", "hipblaslt/hipblaslt-ext.hpp"]
    # Without this, HIP overloads some of its functions with templates.
    flags = ["-D__HIP_PLATFORM_AMD__", "-D__HIP_DISABLE_CPP_FUNCTIONS__"]
    return compile_object(path, headers, lines, *flags, f"-I{needs.standin().include_dir}")


def test_hip_and_hipblaslt_are_declared_as_in_their_headers(tmp_path):
    compiled = compile_for_amd(tmp_path / "amd.o", AMD_DECLARATIONS)
    assert compiled.returncode == 0, compiled.stderr
    assert set(map(extension.mangled_name, EXTENSION)) <= undefined_symbols(tmp_path / "amd.o")


def test_cuda_and_cublaslt_are_declared_as_in_their_headers(tmp_path):
    flags = [f"-I{folder}" for folder in needs.cuda_include_dirs()]
    headers = ["cuda.h", "cuda_runtime_api.h", "cublasLt.h"]
    compiled = compile_object(tmp_path / "nvidia.o", headers, NVIDIA_DECLARATIONS, *flags)
    assert compiled.returncode == 0, compiled.stderr


def test_each_kind_of_wrong_declaration_fails(tmp_path):
    class SwappedAlgo(ctypes.Structure):
        _fields_ = extension.MatmulAlgo._fields_[::-1]

    wrong_signatures = {
        "Free": (c_int,),
        "Malloc": (c_int, c_void_p, c_int),
        "StreamDestroy": (c_int, c_size_t),
        "GetLastError": (c_float,),
    }
    lines = [
        *constants({"HIP_R_16BF": 15}),
        *signatures("hip", wrong_signatures),
        *structure("hipblasLtMatmulAlgo_t", SwappedAlgo),
    ]

    errors = compile_for_amd(tmp_path / "wrong.o", lines).stderr

    assert set(re.findall(r"static assertion failed: (\S+)", errors)) == {
        "HIP_R_16BF",
        *(f"hip{name}" for name in wrong_signatures),
        *(f"hipblasLtMatmulAlgo_t.{name}" for name, _ in SwappedAlgo._fields_),
    }
