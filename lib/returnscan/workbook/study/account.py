"""The mathematics of a reader's recurrence: its elements, its operator, its output and the proof's steps."""

import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import sympy

from returnscan.loops.body import Body
from returnscan.scan.operator import Tree
from returnscan.workbook.drawing.prose import listed
from returnscan.workbook.study import derived_file, normal_form, notation, python_source, variable_names
from returnscan.workbook.study.associativity import Examination
from returnscan.workbook.study.derivation import Stage
from returnscan.workbook.study.document import Block, Equations
from returnscan.workbook.study.families import Family
from returnscan.workbook.study.subject import Recurrence

# Each entry of two elements combined, in symbols such as a1 for the earlier and a2 for the later.
Operator = dict[str, Any]

_AFFINE = Family("affine", ("a", "b"))
_KINDS = {
    "affine": "an affine map",
    "clipped": "an affine map that is clipped",
    "median": "an affine map that is held between two bounds, which a negative factor may swap",
    "soft": "a shift followed by a soft maximum",
    "matrix": "a linear map. Here $y$ holds the numbers as one vector, and $A$ is a matrix",
}
_LONGEST_FORM = 60  # operations in a formula that is still worth reading


def coefficients(recurrence: Recurrence) -> dict[str, dict[str, Any]]:
    """For an affine step, each leaf's `a`, `b` and `cut`, or its `next` value, in the order of solving."""
    (init, rows), (named, carry, row) = recurrence.example(2), recurrence.named_step

    def derive(step: Any, carry: Tree, row: Tree) -> list[dict[str, Any]]:
        body = Body(step, init, rows)
        known = dict(zip(body.traced.inputs, jax.tree.leaves((carry, row)), strict=True))
        return [
            body.coefficients(leaf, known)._asdict()
            if old is not new and old in body.traced.inputs_of(new)
            else {"next": body.traced.evaluate([new], known)[0]}
            for leaf, (old, new) in enumerate(zip(body.old, body.new, strict=True))
        ]

    found = notation.written(named, derive, carry, row)
    order = dict.fromkeys([*Body(recurrence.step, init, rows).order, *range(len(found))])
    return {recurrence.input_name(leaf): found[leaf] for leaf in order}


def combined(recurrence: Recurrence, combine: Any, elements: Tree) -> tuple[list[str], list[Any]]:
    """The names that a `combine` gives to its operands' leaves, and each leaf of its result as a formula."""
    named = variable_names.trace(combine, recurrence.code, earlier=elements, later=elements)
    formulas = notation.written(named, lambda f, *pair: jax.tree.leaves(f(*pair)), elements, elements)
    return [named.names[x] for x in named.program.inputs], formulas


def of_coefficients(name: str, parts: dict[str, Any]) -> list[Block]:
    """What `coefficients` gave for one leaf."""
    if parts.get("next") == sympy.Symbol(name):
        return [f"`{name}` never changes."]
    if "next" in parts:
        return [
            f"The new `{name}` does not depend on the old `{name}`, so it needs no scan:",
            [(sympy.Symbol(f"{name}'"), parts["next"])],
        ]
    blocks: list[Block] = [
        rf"Row $t$ changes `{name}` by an affine map, $f_t(y) = a_t \cdot y + b_t$, with",
        [("a_t", parts["a"]), ("b_t", parts["b"])],
    ]
    if parts["cut"] not in (None, 0):
        blocks += ["A row that is cut ignores $y$ and gives $b_t$:", [(r"\mathrm{cut}_t", parts["cut"])]]
    return blocks


def elements(recurrence: Recurrence) -> list[Block]:
    """What each row does to the carry, and what the loop gives out."""
    if recurrence.is_affine:
        blocks = [x for name, parts in coefficients(recurrence).items() for x in of_coefficients(name, parts)]
    elif recurrence.stages:
        blocks = [x for stage in recurrence.stages for x in _stage_elements(recurrence, stage)]
    else:
        blocks = _own_elements(recurrence)
    return blocks + _outputs(recurrence)


def operator(recurrence: Recurrence) -> list[Block]:
    """Two steps composed and brought back to the form of one, or else the file's own operator."""
    first, second = (2, 1) if recurrence.reverse else (1, 2)
    blocks: list[Block] = []
    for family, formulas, heading in zip(
        _families(recurrence), _operators(recurrence), _headings(recurrence), strict=True
    ):
        blocks += heading
        if family is None:
            blocks.append("The file's `combine` joins an earlier element 1 and a later element 2 into:")
        else:
            y = sympy.Symbol("y", commutative=family.kind != "matrix")
            nested = family.apply(notation.call, _symbols(family, first), y)
            nested = family.apply(notation.call, _symbols(family, second), nested)
            direction = "backward, so row 2" if recurrence.reverse else "forward, so row 1"
            blocks += [
                f"Take two neighbouring rows, 1 and 2. The loop runs {direction} acts first. {_rule(family)} "
                "So the two rows together are one map of the same form:",
                [
                    (f"f_{second}(f_{first}(y))", nested),
                    ("", family.apply(notation.call, _symbols(family, 12), y)),
                ],
                "Its element is given by the operator:",
            ]
        blocks.append([(sympy.Symbol(f"{entry}12"), x) for entry, x in formulas.items()])
    return blocks


def proof(recurrence: Recurrence, examinations: Sequence[Examination]) -> list[Block]:
    """Both bracketings of three elements, and the form that they have in common."""
    blocks: list[Block] = []
    scans = zip(_operators(recurrence), recurrence.short_operators, examinations, strict=True)
    for (formulas, (_, given), (associativity, _, found)), heading in zip(
        scans, _headings(recurrence), strict=True
    ):
        blocks += [*heading, associativity.account]
        if found is None:
            continue
        order = sorted(formulas) if isinstance(given, dict) and {*given} == {*formulas} else [*formulas]
        common = dict(zip(order, found.common_form, strict=False))
        steps: Equations = []
        for entry, formula in formulas.items():
            steps.append((sympy.Symbol(f"{entry}_{{(12)3}}"), _renumbered(formula, formulas, "12", "3")))
            steps.append((sympy.Symbol(f"{entry}_{{1(23)}}"), _renumbered(formula, formulas, "1", "23")))
            if entry in common and sympy.count_ops(form := _readable(common[entry], order)) <= _LONGEST_FORM:
                steps.append((sympy.Symbol(f"{entry}123"), form))
        lead = "The subscripts (12)3 and 1(23) mark the two ways to bracket three rows"
        if len(steps) > 2 * len(formulas):
            lead += ". Both expand to the form marked 123"
            if found.cases > 1:
                lead += " if no row is cut" if recurrence.is_affine else " in the first of those cases"
            if any(
                isinstance(x, sympy.Symbol) and x.name in _constants(recurrence)
                for f in formulas.values()
                for x in f.free_symbols
            ):
                lead += ", with the constants at their values"
        blocks += [f"{lead}:", steps]
    return blocks


def _headings(recurrence: Recurrence) -> list[list[Block]]:
    """If there are several scans, a line before each that says what it is for."""
    names = [" and ".join(f"`{name}`" for name in stage.names) for stage in recurrence.stages if stage.family]
    count = len(recurrence.short_operators)
    return [[f"This is the scan for {name}."] for name in names] if len(names) > 1 else [[]] * count


def _constants(recurrence: Recurrence) -> dict[str, float]:
    constants = recurrence.named_step[0].constants.values()
    return {one.name: one.value for one in constants if not jnp.shape(one.value) and jnp.isrealobj(one.value)}


def _families(recurrence: Recurrence) -> list[Family | None]:
    """The family of each scan, with its temperature in the reader's names. A file's own has none."""
    if not recurrence.stages:
        return [_AFFINE if recurrence.is_affine else None for _ in recurrence.short_operators]
    constants = recurrence.named_step[0].constants.values()
    names = {sympy.Symbol(one.spelling): sympy.Symbol(one.name) for one in constants if one.spelling}

    def shown(temperature: Any) -> Any:
        temperature = python_source.with_numbers(temperature)
        return (
            sympy.Symbol("temperature") if temperature.atoms(sympy.Function) else temperature.xreplace(names)
        )

    found = (stage.family for stage in recurrence.stages if stage.family)
    return [family._replace(temperature=shown(family.temperature)) for family in found]


def _symbols(family: Family, subscript: Any) -> dict[str, Any]:
    return {x: sympy.Symbol(f"{x}{subscript}", commutative=family.kind != "matrix") for x in family.entries}


def _rule(family: Family) -> str:
    if family.kind == "soft":
        return "A shift can be moved inside a soft maximum, and two nested soft maxima merge into one."
    if family.kind == "median":
        return "A monotonic map can be moved inside a median, and two nested medians merge into one."
    if family.kind == "clipped":
        passing = r"A factor $a \ge 0$ and an added term" if "a" in family.entries else "An added term"
        return f"{passing} can be moved inside a maximum or a minimum, and the bounds then merge."
    return "We substitute one map into the other, and multiply out."


def _operators(recurrence: Recurrence) -> list[Operator]:
    found = []
    for family, (combine, given) in zip(_families(recurrence), recurrence.short_operators, strict=True):
        if family:
            pair = _symbols(family, 1), _symbols(family, 2)
            found.append(family.compose(notation.call, *(reversed(pair) if recurrence.reverse else pair)))
            continue
        names, formulas = combined(recurrence, combine, given)
        entries = _entry_names(names)
        numbered = (sympy.Symbol(f"{entry}{number}") for number in (1, 2) for entry in entries)
        renamed = dict(zip(map(sympy.Symbol, names), numbered, strict=True))
        found.append({entry: x.xreplace(renamed) for entry, x in zip(entries, formulas, strict=True)})
    return found


def _entry_names(names: list[str]) -> list[str]:
    """What the two operands' names have in common, as `a` for `a1` and `a2`; or else letters of our own."""
    count = len(names) // 2
    stems = [re.sub(r"^(earlier|later)(\['|\.)|'\]$|_?\d+$", "", name) for name in names]
    if stems[:count] == stems[count:] and len({*stems}) == count and all(map(str.isidentifier, stems)):
        return stems[:count]
    return ["uvwxyz"[i % 6] * (1 + i // 6) for i in range(count)]


def _renumbered(formula: Any, entries: Operator, earlier: str, later: str) -> Any:
    names = {f"{entry}{old}": f"{entry}{new}" for entry in entries for old, new in ((1, earlier), (2, later))}
    symbols = (x for x in formula.free_symbols if x.name in names)
    return formula.xreplace({x: sympy.Symbol(names[x.name], commutative=x.is_commutative) for x in symbols})


def _readable(form: Any, entries: list[str]) -> Any:
    """A proof's common form in the entries' names."""
    named = {}
    for unknown in form.free_symbols:
        position, number = unknown.name.split(":")
        entry = entries[int(position)] if int(position) < len(entries) else "cut"
        named[unknown] = sympy.Symbol(entry + number, commutative=unknown.is_commutative)
    form = form.xreplace(named)
    form = sympy.powsimp(form, combine="exp", deep=True) if form.has(sympy.exp) else form
    form = form.replace(normal_form.Max, lambda *operands: notation.call("max", *operands))
    return form.replace(normal_form.Min, lambda *operands: notation.call("min", *operands))


def _stage_elements(recurrence: Recurrence, stage: Stage) -> list[Block]:
    named, carry, row = recurrence.named_step
    if stage.family is None:
        formula = notation.written(named, lambda step, *given: jax.tree.leaves(step(*given)[0]), carry, row)
        return of_coefficients(stage.names[0], {"next": formula[stage.leaves[0]]})
    family: Any = _families(recurrence)[[x for x in recurrence.stages if x.family].index(stage)]
    form = family.apply(
        notation.call, _symbols(family, "_t"), sympy.Symbol("y", commutative=family.kind != "matrix")
    )
    leaves = " and ".join(f"`{name}`" for name in stage.names)
    lead = f"Row $t$ changes {leaves} by {_KINDS[family.kind]}:"
    if family.kind == "matrix":
        return [lead, [("f_t(y)", form), *_linear_parts(recurrence, stage)]]

    element = recurrence.derived_names[
        derived_file.function_name("element", stage, recurrence.stages, recurrence.namespace)
    ]
    traced = variable_names.trace(element, recurrence.code, carry=carry, row=row)
    entries, cut = notation.written(traced, lambda function, *given: function(*given), carry, row)
    afresh, entries[family.entries[-1]] = notation.cases_of(entries[family.entries[-1]], cut)
    lines = [("f_t(y)", form), *((symbol, entries[name]) for name, symbol in _symbols(family, "_t").items())]
    blocks: list[Block] = [lead, lines]
    if cut != 0:
        blocks.append(
            "A row that is cut ignores $y$ and gives $c_t$, which then takes the place of "
            f"`{family.entries[-1]}`:"
        )
        blocks.append([(r"\mathrm{cut}_t", cut), ("c_t", afresh)])
    if stage.assumptions:
        assumed = " and ".join(f"`{line}`" for line in stage.assumptions)
        blocks.append(f"This form assumes {assumed}. That holds on every row of the example.")
    if stage.needs_finite_numbers:
        blocks.append("The derivation assumes that the carry and the elements are finite.")
    return blocks


def _linear_parts(recurrence: Recurrence, stage: Stage) -> Equations:
    """`A y` and `b` for each leaf of a matrix stage."""
    named, carry, row = recurrence.named_step

    def parts(step: Any, carry: Tree, row: Tree) -> tuple[list[Any], list[Any]]:
        leaves, structure = jax.tree.flatten(carry)
        own = [leaves[i] for i in stage.leaves]

        def advance(*values: Any) -> list[Any]:
            given = dict(enumerate(leaves)) | dict(zip(stage.leaves, values, strict=True))
            return [
                jax.tree.leaves(step(jax.tree.unflatten(structure, given.values()), row)[0])[i]
                for i in stage.leaves
            ]

        zeros = list(map(jnp.zeros_like, own))
        if jnp.issubdtype(own[0].dtype, jnp.inexact):
            return jax.jvp(advance, zeros, own)
        return advance(*zeros), jax.tree.map(jnp.subtract, advance(*own), advance(*zeros))

    terms, products = notation.written(named, parts, carry, row)
    if len(terms) == 1:
        return [(r"A_t \cdot y", products[0]), ("b_t", terms[0])]
    lines = [(rf"(A_t \cdot y)_{{{i}}}", x) for i, x in enumerate(products, 1)]
    return lines + [(f"(b_t)_{{{i}}}", x) for i, x in enumerate(terms, 1)]


def _own_elements(recurrence: Recurrence) -> list[Block]:
    if recurrence.derived_names:
        return [f"The elements are those that `{derived_file.SCAN}` makes in the file."]
    rows, [formulas] = jax.tree.map(jnp.asarray, recurrence.example(2)[1]), _operators(recurrence)

    def written(name: str) -> list[Any]:
        named = variable_names.trace(recurrence.namespace[name], recurrence.code, rows=rows)
        return notation.written(named, lambda f, rows: [*map(jnp.asarray, jax.tree.leaves(f(rows)))], rows)

    lines: Equations = [
        (sympy.Symbol(f"{x}_t"), y) for x, y in zip(formulas, written("elements"), strict=True)
    ]
    blocks: list[Block] = [
        f"The file gives its own elements, and `{recurrence.carry_in}` holds the carry:",
        lines,
    ]
    if "resets" in recurrence.namespace:
        blocks += [
            "The scan starts afresh on a row that is cut:",
            [(r"\mathrm{cut}_t", written("resets")[0])],
        ]
    return blocks


def _outputs(recurrence: Recurrence) -> list[Block]:
    named, carry, _ = recurrence.named_step
    program, count = named.program, len(jax.tree.leaves(carry))
    old = dict(zip(program.outputs[:count], program.inputs, strict=False))
    symbols = {new: sympy.Symbol(named.names[x] + "'") for new, x in old.items()}
    symbols |= {x: sympy.Symbol(named.names[x]) for x in program.inputs}
    symbols |= {x: sympy.Symbol(one.name) for x, one in named.constants.items()}
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(program.result[1])]
    formulas = program.evaluate(program.outputs[count:], symbols, notation.write)
    blocks: list[Block] = []
    if formulas:
        lead = "Once the carries are known, every row's output follows at once"
        has_prime = any(x.name.endswith("'") for formula in formulas for x in formula.free_symbols)
        blocks.append(lead + (". A prime marks a value after the row:" if has_prime else ":"))
        blocks.append([(sympy.Symbol(f"output{path}"), x) for path, x in zip(paths, formulas, strict=True)])
    spelling = notation.spelling(symbols.values())
    if values := [f"${spelling[sympy.Symbol(name)]} = {x:g}$" for name, x in _constants(recurrence).items()]:
        blocks.append(f"The file sets {listed(values)}.")
    return blocks
