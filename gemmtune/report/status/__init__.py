"""This folder computes the one status of an output. `status.py` joins the other files' parts."""
