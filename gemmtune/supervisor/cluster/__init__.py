"""A run's workers on a Ray cluster. Only `connection` may be imported where Ray is missing.

coordinator ◀─▶ cluster ─▶ seat ══ Ray ══▶ host (an actor for each GPU) ─▶ pool ─▶ worker
                   └─▶ vacancies ◀── Ray's list of nodes
"""
