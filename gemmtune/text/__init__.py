"""Reads text and tables as people really save them."""
