"""Finds out whether this machine is fit for tuning, and what to do where it is not."""
