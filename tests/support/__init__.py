"""Runs gemmtune as a user does, and reads what it leaves behind.

    project.write_shapes(shape(16), shape(64, bias=True))
    run = project.tune("--mp", 2, on=gpus(2, abort=kernel))
    assert run.status == 0 and kernel not in project.kernels_in_rows()

The fixtures `project`, `gpus` and `clean` are in tests/conftest.py.
"""

from tests.support.processes import REPOSITORY, Gpus, Run, wait_until
from tests.support.project import Project, shape

__all__ = ["REPOSITORY", "Gpus", "Project", "Run", "shape", "wait_until"]
