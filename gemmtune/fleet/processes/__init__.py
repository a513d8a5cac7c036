"""Runs and watches child processes on one machine."""
