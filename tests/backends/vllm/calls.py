"""Small calls of every kind that vLLM's Triton kernels take."""

from gemmtune.gemm import DType, RoutedExperts, Scale, Shape

DEFAULT = "64x128x128,group=32,warps=4,stages=2"  # vLLM's, for a block-fp8 layer with no file
TOO_WIDE = "16x64x256,group=1,warps=4,stages=2"  # its K tile spans two blocks of scales


def block_fp8(m, n=128, k=256, fp8=DType.FP8_FNUZ, block=128, **more):
    return Shape(m, n, k, fp8, DType.BF16, scale=Scale.BLOCK, scale_block=(block, block), **more)


def calls(m, fp8=DType.FP8_FNUZ, plain=DType.FP16):
    """Triton's interpreter gives garbage for inputs of bf16."""

    def fp8_experts(n, scale, experts):
        return Shape(m, n, 128, fp8, DType.BF16, scale=scale, experts=experts)

    return {
        "block": block_fp8(m, fp8=fp8),
        "block, padded and with a last part of a block": block_fp8(m, 160, 320, fp8, lda=576),
        "16-bit experts, padded, most of them idle": Shape(
            m, 32, 256, plain, plain, experts=RoutedExperts(64, 1, 64, pads_weights=True)
        ),
        "block experts, half on another GPU": block_fp8(
            m, 64, 128, fp8, block=64, experts=RoutedExperts(2, 2, 4)
        ),
        "per-channel experts that weigh their inputs": fp8_experts(
            96, Scale.ROW, RoutedExperts(3, 1, 3, weighs_outputs=False)
        ),
        "per-tensor experts with no gate": fp8_experts(
            32, Scale.TENSOR, RoutedExperts(3, 2, 3, is_gated=False)
        ),
    }
