"""Ways to run a GEMM. Only `masks` and `protocol` may be imported by the supervisor."""
