"""PyTorch's TunableOp looks a GEMM up by its exact signature."""
