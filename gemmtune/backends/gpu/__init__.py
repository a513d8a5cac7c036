"""The engine that hipBLASLt and cuBLASLt share: placement, launching, timing and canaries."""
