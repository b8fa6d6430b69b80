"""Imports point one way between the rooms, and the core's rooms need JAX and NumPy alone."""

import ast
import graphlib
import re
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "lib" / "returnscan"
# A room may import those before it. "" is the package's own __init__.py.
LIBRARY = [
    "reference",
    "arrays",
    "scan",
    "backend",
    "arguments",
    "estimators",
    "loops",
    "",
    "training",
    "torch",
    "testing",
]
CORE = [*LIBRARY, "machine"]
ROOMS = [*CORE, "trajectories", "workbook", "lost_cities", "runner", "commands", "cli", "__main__"]
WORKBOOK_PACKAGES = ["context", "timing", "drawing", "study", "peers"]
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported(module):
    """The modules that one imports, in functions too, but not under `if __name__ == "__main__"`."""
    tree = ast.parse(MODULES[module].read_text(encoding="utf-8"))
    statements = [node for node in tree.body if not isinstance(node, ast.If)]
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


GRAPH = {module: {name for name in imported(module) if name in MODULES} for module in MODULES}
IMPORTS = [(importer, module) for importer in GRAPH for module in GRAPH[importer]]


def room(module, depth=1):
    return "".join(module.split(".")[depth : depth + 1])


def upward(order, pairs):
    return sorted({(a, b) for a, b in pairs if a in order and b in order and order.index(a) < order.index(b)})


def test_every_room_has_a_place_in_the_order():
    assert set(map(room, MODULES)) == set(ROOMS)
    assert {path.parent.name for path in PACKAGE.glob("workbook/*/__init__.py")} == set(WORKBOOK_PACKAGES)


def test_no_import_cycle_and_none_upwards():
    graphlib.TopologicalSorter(GRAPH).prepare()
    assert len(IMPORTS) > 300
    assert upward(ROOMS, [(room(a), room(b)) for a, b in IMPORTS]) == []
    in_workbook = [(room(a, 2), room(b, 2)) for a, b in IMPORTS if room(a) == room(b) == "workbook"]
    assert upward(WORKBOOK_PACKAGES, in_workbook) == []


def test_the_reference_shares_no_code_with_the_library():
    assert GRAPH["returnscan.reference"] == set()


def test_the_core_needs_jax_and_numpy_alone():
    needs = {}
    for module in (module for module in MODULES if room(module) in CORE):
        for package in {name.split(".")[0] for name in imported(module)} - sys.stdlib_module_names:
            needs.setdefault(package, set()).add(module.removeprefix("returnscan."))
    assert needs.keys() == {"jax", "numpy", "returnscan", "torch"}
    assert needs["torch"] == {"torch", "arrays.tensors"} | {
        f"backend.tensor_{job}" for job in ("gradients", "kernels", "operator", "scans")
    }


def test_only_the_backend_and_the_loop_reader_touch_the_internals_of_jax():
    internal = re.compile(
        r"jax\.(_src|core(?!\.Tracer)|extend|interpreters)|from jax import.*\b(core|extend|interpreters)\b"
    )
    touching = [module for module, path in MODULES.items() if internal.search(path.read_text("utf-8"))]
    assert set(map(room, touching)) == {"backend", "loops"}
