"""These tests show what the jobs, the supervisor and the worker must not import."""

import json
import sys

from tests.support import REPOSITORY
from tests.test_import_order import imports

_IMPORT_ALL = """
import importlib, json, sys
for name in sys.argv[1:]:
    importlib.import_module(name)
print(json.dumps(list(sys.modules)))
"""


def modules_under(folder):
    paths = (REPOSITORY / "gemmtune" / folder).rglob("*.py")
    names = (".".join(path.relative_to(REPOSITORY).with_suffix("").parts) for path in paths)
    return sorted(name.removesuffix(".__init__") for name in names)


def loaded_by(project, modules):
    """Returns all the modules that a fresh process has once it has imported the given ones."""
    run = project.spawn(sys.executable, "-c", _IMPORT_ALL, *modules).finish(0)
    return set(json.loads(run.stdout))


def test_the_jobs_and_the_supervisor_load_no_torch(project):
    loaded = loaded_by(project, modules_under("worker/jobs") + modules_under("supervisor"))
    assert {"gemmtune.worker.jobs.tune_row", "gemmtune.supervisor.run"} <= loaded
    assert "torch" not in loaded


def test_no_module_of_the_worker_imports_a_consumer():
    """Imports inside functions count too, and so do those that go through other modules."""
    edges = set(imports(REPOSITORY / "gemmtune"))
    reached = {importer for importer, _ in edges if importer[:1] == ("worker",)}
    while more := {imported for importer, imported in edges if importer in reached} - reached:
        reached |= more
    assert {("worker", "jobs", "tune_row"), ("backends", "protocol")} <= reached
    assert not [module for module in reached if module[0] == "consumers"]
