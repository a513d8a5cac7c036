"""Reads what the system and the variables say of this machine. Nothing here touches a GPU."""
