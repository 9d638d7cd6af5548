"""Imports point one way, in the order that docs/extending.md gives, and each fact is declared once."""

import ast
from pathlib import Path

import networkx as nx

from attnshare.results.columns import DECLARED
from experiments import columns_page

PACKAGE = Path(__file__).parents[1] / "attnshare"
ORDER = """
    errors defaults writing_systems output share options hook_list cache_policy variant prompt reading rounds reply text
    sentences question readers results judging engine model grounding
    questions tasks inspection analysis sweep pages plot api cli
""".split()  # noqa: SIM905
NOTEBOOK_VIEW = "_repr_html_"  # a value asks `pages` for its HTML
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported(node, skipped=None):
    if isinstance(node, ast.ImportFrom) and node.module.startswith("attnshare"):
        names = [f"{node.module}.{alias.name}" for alias in node.names]
        yield from (name if name in MODULES else node.module for name in names)
    if skipped is None or getattr(node, "name", None) != skipped:
        for child in ast.iter_child_nodes(node):
            yield from imported(child, skipped)


def imports_of(module, skipped=None):
    return set(imported(ast.parse(MODULES[module].read_text(encoding="utf-8")), skipped)) - {"attnshare"}


def test_no_module_imports_from_a_later_part():
    for module in MODULES.keys() - {"attnshare", "attnshare.__main__"}:
        parts = {name.split(".")[1] for name in imports_of(module, NOTEBOOK_VIEW)}
        assert parts <= set(ORDER[: ORDER.index(module.split(".")[1]) + 1]), module
        assert not (module.startswith("attnshare.analysis") and "tasks" in parts), module


def test_no_import_runs_in_a_circle_not_even_inside_a_function():
    graph = nx.DiGraph([(module, other) for module in MODULES for other in imports_of(module)])
    assert next(nx.simple_cycles(graph), None) is None


def test_each_column_is_declared_once_and_the_manual_is_written_from_that():
    page = columns_page.PAGE.read_text(encoding="utf-8")
    assert columns_page.with_columns(page) == page
    assert all(page.count(f"\n| `{column.name}` |") == 1 for column in DECLARED)
