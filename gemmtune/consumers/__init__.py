"""The programs that read our files, and all that we know of each."""
