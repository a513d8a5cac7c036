"""A consumer is a program that reads our files. This package holds all that we know of each."""
