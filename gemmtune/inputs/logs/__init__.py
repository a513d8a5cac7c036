"""Reads the logs that hipBLASLt and aiter write while a server runs."""
