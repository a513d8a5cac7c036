"""What is amiss on this machine, for the doctor and for the start of every run."""
