"""Starts and feeds workers, on this machine or on Ray, and tells how they ended."""
