"""Writes the hipblaslt-bench command that runs one solution at one shape."""

from gemmtune.gemm import Activation, DType, Scale, Shape

COMPUTE_NAMES = {DType.FP32: "f32_r", DType.TF32: "xf32_r", DType.INT32: "i32_r"}
ACTIVATION_NAMES = {each: each.value for each in Activation} | {Activation.SILU: "swish"}
_SCALE_MODES = {Scale.TENSOR: 1, Scale.ROW: 2}


def bench_command(shape: Shape, index: int) -> str:
    """Returns the command line. The library sees the swapped product, so its m is aiter's N."""
    words = [f"hipblaslt-bench --api_method c -m {shape.n} -n {shape.m} -k {shape.k}"]
    words.append(f"--transA {shape.layout.value[0]} --transB {shape.layout.value[1]}")
    for name, matrix in zip("abcd", (shape.a, shape.b, shape.d, shape.d), strict=True):
        words.append(f"--{name}_type {matrix.dtype.bench_name} --ld{name} {matrix.ld}")
        if shape.batch > 1:
            words.append(f"--stride_{name} {matrix.batch_stride}")
    if shape.strides:
        words.append("--any_stride")  # or it raises a stride to a whole matrix
    words.append(f"--batch_count {shape.batch} --alpha 1 --beta {shape.beta:g}")
    words.append(f"--compute_type {COMPUTE_NAMES[shape.dtype.compute]}")
    if shape.bias:
        words.append(f"--bias_vector --bias_source d --bias_type {shape.bias_dtype.bench_name}")
    if shape.activation is not Activation.NONE:
        words.append(f"--activation_type {ACTIVATION_NAMES[shape.activation]}")
    if mode := _SCALE_MODES.get(shape.scale):
        words.append(f"--scaleA {mode} --scaleB {mode}")
    if shape.preshuffled:
        words.append("--swizzleA")
    words.append(f"--algo_method index --solution_index {index}")
    return " ".join(words)
