"""Imports point one way, in the order that docs/extending.md gives."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "attnshare"
ORDER = (
    "errors defaults writing_systems output share prompt text sentences question readers results judging engine model"
)
ORDER += " questions tasks inspection analysis sweep pages plot api cli"
NOTEBOOK_VIEW = "_repr_html_"  # a value asks `pages` for its HTML


def imported_parts(node):
    if isinstance(node, ast.ImportFrom) and node.module.startswith("attnshare"):
        yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]
    if getattr(node, "name", None) != NOTEBOOK_VIEW:
        for child in ast.iter_child_nodes(node):
            yield from imported_parts(child)


def test_no_module_imports_from_a_later_part():
    order = ORDER.split()
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if not part.startswith("__"):
            imported = set(imported_parts(ast.parse(path.read_text(encoding="utf-8"))))
            assert imported <= set(order[: order.index(part) + 1]), path
