"""Other programs' files: reading them, writing them, and those programs' rules."""
