"""Turns users' files and programs into the shapes to tune."""
