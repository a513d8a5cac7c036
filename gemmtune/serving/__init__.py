"""Checks that an output's files can be served, and says how a server finds them."""
