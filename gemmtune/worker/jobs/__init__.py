"""The jobs that a worker runs, one a file. None imports torch, since the supervisor makes them."""
