"""Runs a program, and keeps the GEMMs that its processes call."""
