"""Becomes `aiter/ops/gemm_op_common.py`: aiter's own padding, compiled for the host."""

import ctypes
from pathlib import Path

get_padded_m = ctypes.CDLL(str(Path(__file__).with_name("gemm_common.so"))).getPaddedM
get_padded_m.argtypes = [ctypes.c_int] * 4  # M, N, K, level
