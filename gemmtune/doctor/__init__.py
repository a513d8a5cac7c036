"""This folder finds out whether a machine is fit for tuning, and what to do where it is not."""
