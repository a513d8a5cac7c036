"""aiter looks a GEMM up in its tuned CSV, and pads M to find a row."""
