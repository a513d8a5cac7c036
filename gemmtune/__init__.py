"""A parallel hipBLASLt GEMM autotuner that crashes cannot stop."""

__version__ = "0.1.0"
