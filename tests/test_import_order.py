"""Imports point down the table of docs/architecture.md, and form no cycle inside a folder."""

import ast
import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import zip_longest

import pytest

from tests.support import REPOSITORY

PACKAGE = REPOSITORY / "gemmtune"
# The entry points.
EXEMPT = {((), ("api",)), (("__main__",), ("cli", "main"))}


def imports(package):
    """Each importing and imported module, as its path's parts. Those inside functions count too."""
    modules = {
        path: path.relative_to(package).with_suffix("").parts for path in package.rglob("*.py")
    }
    modules = {path: tuple(p for p in parts if p != "__init__") for path, parts in modules.items()}
    known = set(modules.values())
    for path, importer in modules.items():
        for name in imported_names(ast.parse(path.read_text())):
            first, *parts = name.split(".")
            imported = tuple(parts) if tuple(parts) in known else tuple(parts[:-1])
            if first == "gemmtune" and imported and (importer, imported) not in EXEMPT:
                yield importer, imported


def imported_names(node):
    if isinstance(node, ast.ImportFrom):
        assert node.level == 0, "a relative import would escape this test"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imported_names(child)


def find_cycle(edges):
    """Among the files and folders that share a parent, at any depth."""
    graph = defaultdict(set)
    for importer, imported in edges:
        depth = next(n for n, (a, b) in enumerate(zip_longest(importer, imported), 1) if a != b)
        graph[importer[:depth]].add(imported[:depth])
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return [".".join(parts) for parts in error.args[1]]
    return None


def test_imports_point_down_the_table():
    page = (REPOSITORY / "docs" / "architecture.md").read_text()
    rows = re.findall(r"^\| (`.*?) \|", page.partition("## Parts")[2].partition("\n## ")[0], re.M)
    names = [name for row in rows for name in re.findall(r"`(\w+)(?:/|\.py)`", row)]
    parts = {path.stem for path in [*PACKAGE.glob("*.py"), *PACKAGE.glob("[a-z]*/")]}
    assert set(names) == {part for part in parts if not part.startswith("__")} - {"py"}
    assert not [
        (importer, imported)
        for importer, imported in imports(PACKAGE)
        if importer and names.index(imported[0]) < names.index(importer[0])
    ]


def test_there_is_no_cycle_in_any_folder():
    assert find_cycle(imports(PACKAGE)) is None


@pytest.mark.parametrize("line", ["from gemmtune.a.x import one", "import gemmtune.a.x.one"])
def test_cycle_between_two_folders_inside_a_third_is_seen(tmp_path, line):
    files = {
        "a/x/one.py": "",
        "a/x/two.py": "from gemmtune.a.y.three import name",
        "a/y/three.py": f"def late():\n    {line}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert set(find_cycle(imports(tmp_path))) == {"a.x", "a.y"}
