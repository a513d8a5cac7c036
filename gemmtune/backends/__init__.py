"""Ways to run a GEMM. Listing devices needs no torch; opening one does."""
