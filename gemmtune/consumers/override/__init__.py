"""hipBLASLt's override file changes the first answer of the library's heuristic."""
