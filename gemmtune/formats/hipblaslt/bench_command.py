"""The hipblaslt-bench command that runs one solution at one shape."""

from gemmtune.gemm import DType, Scale, Shape

# The library logs f8_r for both kinds of fp8, but the override file takes it for OCP on any GPU.
BENCH_TYPE_NAMES = {
    DType.BF16: "bf16_r",
    DType.FP16: "f16_r",
    DType.FP32: "f32_r",
    DType.FP8: "f8_r",
    DType.FP8_FNUZ: "f8_fnuz_r",
}
_SCALE_MODES = {Scale.TENSOR: 1, Scale.ROW: 2}


def bench_command(shape: Shape, index: int) -> str:
    """The library sees the swapped product, so its m is aiter's N."""
    words = [f"hipblaslt-bench --api_method c -m {shape.n} -n {shape.m} -k {shape.k}"]
    words.append(f"--transA {shape.layout.value[0]} --transB {shape.layout.value[1]}")
    for name, matrix in zip("abcd", (shape.a, shape.b, shape.d, shape.d), strict=True):
        words.append(f"--{name}_type {BENCH_TYPE_NAMES[matrix.dtype]} --ld{name} {matrix.ld}")
        if shape.batch > 1:
            words.append(f"--stride_{name} {matrix.batch_stride}")
    words.append(f"--batch_count {shape.batch} --alpha 1 --beta 0 --compute_type f32_r")
    if shape.bias:
        words.append(
            f"--bias_vector --bias_source d --bias_type {BENCH_TYPE_NAMES[shape.bias_dtype]}"
        )
    if mode := _SCALE_MODES.get(shape.scale):
        words.append(f"--scaleA {mode} --scaleB {mode}")
    if shape.preshuffled:
        words.append("--swizzleA")
    return " ".join([*words, f"--algo_method index --solution_index {index}"])
