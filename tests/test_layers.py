"""Imports point down the table of docs/architecture.md."""

import ast
import re

from tests.support import REPOSITORY

PACKAGE = REPOSITORY / "gemmtune"


def levels():
    page = (REPOSITORY / "docs" / "architecture.md").read_text()
    rows = re.findall(r"^\| (`.*?) \|", page.partition("## Parts")[2].partition("\n## ")[0], re.M)
    names = [name for row in rows for name in re.findall(r"`(\w+)(?:/|\.py)`", row)]
    return {name: level for level, name in enumerate(names)}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("gemmtune."):
            yield node.module.split(".")[1]


def test_imports_point_one_way():
    level = levels()
    shared = level["outcomes"]  # the other top-level files stand beside it
    upward = {
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in PACKAGE.rglob("*.py")
        if not (own := path.relative_to(PACKAGE).parts[0].removesuffix(".py")).startswith("__")
        for part in imported_parts(path)
        if level.get(part, shared) < min(level.get(own, shared), shared)
    }
    assert not upward
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= level.keys()
