"""PyTorch's TunableOp, which looks a GEMM up by its exact signature."""
