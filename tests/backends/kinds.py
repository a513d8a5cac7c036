"""This module has a small shape of each kind of GEMM beyond a linear layer's, for all backends."""

from gemmtune.gemm import Activation, DType, Layout, Scale
from gemmtune.inputs.logs.bench_command import bench_command
from tests.support import shape


def _kind(dtype=DType.BF16, out=None, m=48, **more):
    return shape(m, 64, 512, dtype, out, **more)


def _fp8(dtype, b_dtype, out=DType.BF16, **more):
    return _kind(dtype, out, b_dtype=b_dtype, scale=Scale.TENSOR, **more)


# No two share a key in the override file.
KINDS = {
    "beta": _kind(beta=1.0, layout=Layout.NT),
    "beta-padded": _kind(DType.FP32, beta=-0.5, ldd=72),
    "relu": _kind(activation=Activation.RELU),
    "gelu": _kind(DType.FP16, bias=True, activation=Activation.GELU),
    "silu": _kind(m=40, bias=True, activation=Activation.SILU),
    "bias-type": _kind(m=32, bias=True, bias_type=DType.FP32),
    "strides-gaps": _kind(batch=3, strides=(64 * 512 + 64, 48 * 512 + 128, 48 * 64 + 32)),
    "strides-shared-weights": _kind(batch=4, strides=(0, 48 * 512, 48 * 64)),
    "strides-interleaved": _kind(batch=2, lda=1024, ldb=1024, ldd=128, strides=(512, 512, 64)),
    "tf32": _kind(DType.TF32, DType.FP32, layout=Layout.NT),
    "int8": _kind(DType.INT8, DType.INT32),
    "int8-beta": _kind(DType.INT8, DType.INT32, m=32, beta=1.0),
    "int8-to-int8": _kind(DType.INT8),
    "e5m2": _fp8(DType.BF8, DType.BF8),
    "e4m3-e5m2": _fp8(DType.FP8, DType.BF8),
    "e5m2-e4m3": _fp8(DType.BF8, DType.FP8),
    "fp8-output": _fp8(DType.FP8, DType.FP8, DType.BF8, bias=True, bias_type=DType.FP16),
    "fnuz": _fp8(DType.FP8_FNUZ, DType.BF8_FNUZ, layout=Layout.NT),
}


def write_commands(path, shapes):
    path.write_text("".join(f"{bench_command(each, 0)}\n" for each in shapes))
