"""Readers that turn the user's files into shapes."""
