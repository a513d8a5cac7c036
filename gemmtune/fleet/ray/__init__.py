"""Runs workers on a Ray cluster. Only `connection` may be imported where Ray is missing.

coordinator ◀─▶ cluster ─▶ actor_handle ══ Ray ══▶ actor (one for each GPU) ─▶ pool ─▶ worker
                   └─▶ free_devices ◀── Ray's list of nodes
"""
