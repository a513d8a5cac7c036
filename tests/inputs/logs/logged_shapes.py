"""Launches each of these shapes twice on hipBLASLt, so that the library logs them."""

from gemmtune.gemm import DType, Layout, Placement, Scale, Shape
from tests.backends.kinds import KINDS

BF16, FP16, FP32, FP8 = DType.BF16, DType.FP16, DType.FP32, DType.FP8
SHAPES = (
    Shape(31, 128, 256, BF16, BF16),
    Shape(1, 128, 256, BF16, FP32),
    Shape(8, 64, 32, BF16, BF16, bias=True),
    Shape(8, 64, 32, BF16, FP32, bias=True),
    Shape(8, 64, 32, FP16, FP16, bias=True),
    Shape(8, 64, 32, FP16, FP16, layout=Layout.NN, lda=72, ldb=40, ldd=80),
    Shape(8, 64, 32, FP16, FP16, layout=Layout.NT, batch=3),
    Shape(8, 64, 32, FP16, FP16, layout=Layout.TT),
    Shape(16, 64, 32, FP8, BF16, scale=Scale.TENSOR),
    Shape(16, 64, 32, FP8, BF16, scale=Scale.ROW, bias=True),
    Shape(16, 64, 32, FP8, FP32, scale=Scale.TENSOR, bias=True),
    *(shape for name, shape in KINDS.items() if name not in ("tf32", "fnuz")),  # not on gfx1201
)


def main() -> None:
    from gemmtune.backends.gpu.engine import GpuBackend
    from gemmtune.backends.hipblaslt.binding import Hipblaslt

    backend = GpuBackend(Hipblaslt(None), "cpu")
    for shape in SHAPES:
        problem = backend.open(shape)
        index = next(iter(problem.suggested or problem.space))
        problem.arrange(Placement.ROTATING, index)
        for _ in range(2):
            problem.start_single_launch(index)
            problem.finish_timing()
        problem.close()


if __name__ == "__main__":
    main()
