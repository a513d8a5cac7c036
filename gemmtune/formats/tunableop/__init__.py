"""PyTorch TunableOp's files."""
