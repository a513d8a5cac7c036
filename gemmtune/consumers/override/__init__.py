"""hipBLASLt's override file, which changes the first answer of the library's heuristic."""
