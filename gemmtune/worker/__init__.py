"""What runs in a child process: one device, one solution at a time."""
