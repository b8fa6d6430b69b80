"""Imports point one way, and only the backend touches the internals of JAX."""

import ast
import graphlib
import re
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "lib" / "returnscan"
ROOMS = [
    {"scan"},
    {"backend"},
    {"arguments"},
    {"estimators"},
    {"training"},
    {"workbook", "torch"},
    {"runner"},
    {"commands", "cli"},
]
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported(path):
    """The package's modules that a file imports, in functions too; not those of `if __name__ == ...`."""
    statements = [node for node in ast.parse(path.read_text()).body if not isinstance(node, ast.If)]
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.ImportFrom) and node.module in MODULES:
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


def level(module):
    return next((i for i, room in enumerate(ROOMS) if set(module.split(".")[1:2]) & room), None)


def test_no_import_cycle_and_none_upwards():
    graph = {module: set(imported(path)) for module, path in MODULES.items()}
    graphlib.TopologicalSorter(graph).prepare()
    pairs = [(a, b) for a in graph for b in graph[a] if level(a) is not None and level(b) is not None]
    assert len(pairs) > 50 and [(a, b) for a, b in pairs if level(a) < level(b)] == []


def test_the_internals_of_jax_are_in_one_room():
    internal = re.compile(
        r"jax\.(_src|core|extend|interpreters)|from jax import.*\b(core|extend|interpreters)\b"
    )
    assert {
        module.split(".")[1] for module, path in MODULES.items() if internal.search(path.read_text())
    } == {"backend"}
