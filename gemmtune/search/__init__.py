"""Finds the fastest solution. It sees only numbers, so it replays without a GPU."""
