"""A reader may run any cell again after Run All, and must get what it gave the first time."""

import ast
import copy
import json
import symtable

import pytest

from returnscan.workbook.context import places


def globals_read(table):
    """The global names that a scope and the scopes inside it read."""
    own = {s.get_name() for s in table.get_symbols() if s.is_referenced() and s.is_global()}
    return own.union(*map(globals_read, table.get_children()))


class AsGenerators(ast.NodeTransformer):
    """From Python 3.12 on, a comprehension has no symbol table of its own, but a generator still does."""

    def visit_ListComp(self, node):
        self.generic_visit(node)
        element = ast.Tuple([node.key, node.value]) if isinstance(node, ast.DictComp) else node.elt
        return ast.GeneratorExp(element, node.generators)

    visit_SetComp = visit_DictComp = visit_ListComp


def names_of(node):
    """What a simple statement or an expression reads of the globals, and what it binds."""
    table = symtable.symtable(ast.unparse(AsGenerators().visit(copy.deepcopy(node))), "cell", "exec")
    bound = {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
    inner = (part for part in ast.walk(node) if isinstance(part, ast.comprehension))
    bound -= {name.id for part in inner for name in ast.walk(part.target) if isinstance(name, ast.Name)}
    return globals_read(table) | (bound if isinstance(node, ast.AugAssign) else set()), bound


def events(node):
    """("read" | "bind" | "define", ...) in the order in which a cell does them."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield "define", node.name, names_of(node)[0]
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield "bind", node.id, set()
    elif isinstance(node, ast.For):
        for child in (node.iter, *ast.walk(node.target), *node.body, *node.orelse):
            yield from () if isinstance(child, ast.Tuple) and child is not node.iter else events(child)
    elif isinstance(
        node, ast.Module | ast.If | ast.While | ast.With | ast.withitem | ast.Try | ast.ExceptHandler
    ):
        for child in ast.iter_child_nodes(node):
            yield from events(child)
    elif isinstance(node, ast.stmt | ast.expr):
        read, bound = names_of(node)
        yield from (("read", name, set()) for name in sorted(read))
        yield from (("bind", name, set()) for name in sorted(bound))


def stale_reads(sources):
    """(cell, name) where a cell reads a name from an earlier one, that it or a later one binds anew.

    Drawing from a generator `rng` changes it too.
    """
    cells = [list(events(ast.parse(source))) for source in sources]
    last = {name: number for number, cell in enumerate(cells) for kind, name, _ in cell if kind != "read"}
    binder, needs, found = {}, {}, set()
    for number, cell in enumerate(cells):
        for kind, name, inside in cell:
            if kind != "read":
                binder[name], needs[name] = number, inside
                continue
            reached = {name}
            while more := set().union(*(needs.get(one, ()) for one in reached)) - reached:
                reached |= more
            inherited = {one for one in reached if binder.get(one, number) < number}
            found |= {(number, one) for one in inherited if last[one] >= number or one == "rng"}
    return sorted(found)


def test_the_search_finds_a_rebound_name():
    assert stale_reads(["x = 1", "print(x)", "for x, y in []: pass"]) == [(1, "x")]
    assert stale_reads(["x = 1\ndef f(): return x", "f()", "x = 2"]) == [(1, "x")]
    assert stale_reads(["x = 1", "x += 1"]) == [(1, "x")]
    assert stale_reads(["rng = f()", "rng.random()"]) == [(1, "rng")]
    assert stale_reads(["x = 1", "for x in []: print(x)", "x = 2\nprint([x for x in []], x)"]) == []


@pytest.mark.parametrize(
    "path", sorted((places.shipped() / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem
)
def test_no_cell_reads_a_name_that_a_later_one_rebinds(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    assert stale_reads(["".join(cell["source"]) * (cell["cell_type"] == "code") for cell in cells]) == []
