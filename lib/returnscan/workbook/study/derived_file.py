"""The Python source of derived stages. It follows the reader's file, and uses its `step` and constants."""

import textwrap
from collections.abc import Collection, Sequence
from typing import Any

import jax.numpy as jnp
import sympy

from returnscan.workbook.study import python_source
from returnscan.workbook.study.derivation import Stage
from returnscan.workbook.study.families import Family
from returnscan.workbook.study.python_source import Writer, text

SCAN = "derived_scan"

_HEAD = """\
# What follows was derived from `step` by `returnscan study`. It reads the constants that it names.
# After any other change above, study the loop again.

import jax
import jax.numpy as jnp

from returnscan import segmented_scan
"""

_MATRIX = '''\
def {pack}(leaves):
    """{names} as one column `y`{for_each}."""
    parts = [{moved} for i in {leaves}]
    return jnp.concatenate([x.reshape({batch}-1, 1) for x in parts], axis=-2)


def {unpack}(y, leaves):
    """The leaves that a column holds, by their positions in the carry."""
    return jax.linear_transpose({pack}, {{i: leaves[i] for i in {leaves}}})(y)[0]


def {element}(carry, row):
    """A row as the map `y -> A @ y + b`, and whether it drops `y`. Both are found by running `step`."""
    leaves, structure = jax.tree.flatten(carry)

    def advance(y):
        given = dict(enumerate(leaves)) | {unpack}(y, leaves)
        return {pack}(jax.tree.leaves(step(structure.unflatten(given.values()), row)[0]))

    zero = jnp.zeros_like({pack}(leaves))
{linear}
    units = jnp.eye(zero.shape[-2], dtype=zero.dtype)
    A = jax.vmap(lambda unit: times_A(jnp.full_like(zero, unit[:, None]))[..., 0], out_axes=-1)(units)
{cut}
    return {{"A": A, "b": b}}, cut


def {combine}(earlier, later):
    """Two stretches of rows as one. The {first} one acts first."""
    with jax.default_matmul_precision("highest"):
        return {{"A": {second}["A"] @ {first}["A"], "b": {second}["A"] @ {first}["b"] + {second}["b"]}}
'''
_FOR_FLOATS = {
    "linear": "    b, times_A = jax.linearize(advance, zero)",
    "cut": "    cut = ~jnp.isnan(times_A(zero + jnp.nan)).any(axis=(-2, -1))  # Only a cut stops a NaN.",
}
_FOR_INTEGERS = {
    "linear": "    b = advance(zero)\n\n    def times_A(y):\n        return advance(y) - b\n",
    "cut": "    cut = (A == 0).all(axis=(-2, -1))",
}

_SCAN = '''\
def {name}(init, rows, method="auto", scan=segmented_scan, step=step):
{docstring}
    types = jax.eval_shape(lambda: jax.lax.scan(step, init, rows)[0])
    last, structure = jax.tree.flatten(jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), init, types))
    before, row_axes = list(last), [None] * len(last)
{check}
    def on_each_row(function):
        """`function(carry, row)`, with the leaves that have been solved so far."""
        on_row = jax.vmap(lambda leaves, row: function(structure.unflatten(leaves), row), (row_axes, 0))
        return on_row(before, rows)

    def with_start(x, value):
        """An array with one more row, where the loop starts."""
        start = jnp.full((1, *x.shape[1:]), value, x.dtype)
        return jnp.concatenate({joined})

    def solve(element, combine, entry, start):
        """The running value of the entry that holds the carry."""
        elements, cuts = on_each_row(element)
        elements = {{name: with_start(x, start if name == entry else 0) for name, x in elements.items()}}
        return scan(combine, elements, with_start(cuts, True), reverse={reverse}, method=method)[entry]

    def record(leaf, carries):
        before[leaf], last[leaf], row_axes[leaf] = {parts}, 0

{stages}
    return structure.unflatten(last), on_each_row(step)[1]
'''

_SHAPE_CHECK = """\
    one_row = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in jax.tree.leaves(rows)]
    if [{measure} for x in last + one_row] != (expected := {expected}):
        raise ValueError(
            f"This was derived for a carry and a row with the {what} {{expected}}. "
            "Study the loop again with an example like your input, or use jax.vmap for a batch."
        )
"""

_AFFINE = '''\
# What follows was added by `returnscan study`. The step is affine, so the library derives its operator.

from returnscan import affine_scan


def {name}(init, rows, method="auto"):
    """What `jax.lax.scan(step, init, rows, reverse={reverse})` gives."""
    return affine_scan(step, init, rows, reverse={reverse}, method=method)
'''


def for_affine(reverse: bool, taken: Collection[str]) -> str:
    """The source for a step that `affine_scan` runs as it is."""
    return _AFFINE.format(name=python_source.unused("parallel_scan", taken), reverse=reverse)


def function_name(job: str, stage: Stage, stages: Sequence[Stage], taken: Collection[str]) -> str:
    """The name of one of a stage's functions. With several scans, it says which leaf it is for."""
    is_alone = sum(one.family is not None for one in stages) == 1
    return python_source.unused(job if is_alone else f"{job}_{stage.names[0]}", taken)


def source(
    stages: Sequence[Stage], writer: Writer, reverse: bool, taken: Collection[str], follows_shapes: bool
) -> str:
    """Each stage's `element` and `combine`, and the function that runs them all.

    `follows_shapes` says that the step does other arithmetic on other shapes, as in `x / len(x)`.
    """
    parts, calls = [], []
    for stage in stages:
        leaf, jobs = stage.leaves[0], ("element", "combine", "pack", "unpack")
        names = {job: function_name(job, stage, stages, taken) for job in jobs}
        solve = f"solve({names['element']}, {names['combine']}"
        calls.append(f"# {' and '.join(stage.names)}")
        if stage.family is None:
            calls.append(
                f"record({leaf}, with_start(jax.tree.leaves(on_each_row(step)[0])[{leaf}], last[{leaf}]))"
            )
        elif stage.family.kind == "matrix":
            parts.append(_matrix_functions(stage, writer, reverse, names))
            calls.append(f'columns = {solve}, "b", {names["pack"]}(last))')
            calls.append(
                f"for leaf, carries in jax.vmap({names['unpack']}, (0, None))(columns, last).items():"
            )
            calls.append("    record(leaf, carries)")
        else:
            parts.append(_element(stage, stage.family, writer, names["element"]))
            parts.append(_combine(stage.family, writer, reverse, names["combine"], stage.has_infinities))
            calls.append(f'record({leaf}, {solve}, "{stage.family.entries[-1]}", last[{leaf}]))')

    docstring = f'"""What `jax.lax.scan(step, init, rows, reverse={reverse})` gives, by `segmented_scan`.'
    if any(stage.family and {"a", "A"} & {*stage.family.entries} for stage in stages):
        docstring += (
            '\n\nEvery method but "serial" multiplies the factors of many rows together. If they'
            "\nare larger than 1, that product can overflow where the loop's value does not.\n"
        )
    assumptions = [line for stage in stages for line in stage.assumptions]
    assumptions += [f"{x.names[0]} and its elements are finite" for x in stages if x.needs_finite_numbers]
    if assumptions:
        docstring = (
            docstring.rstrip()
            + "\n\nIt is right only while these hold on every row, as they did in the example:"
        )
        docstring += "".join(f"\n    {line}" for line in assumptions) + "\n"
    scan = _SCAN.format(
        name=SCAN,
        docstring=textwrap.indent(docstring + '"""', "    "),
        joined="[x, start]" if reverse else "[start, x]",
        parts="carries[1:], carries[0]" if reverse else "carries[:-1], carries[-1]",
        reverse=reverse,
        check=_shape_check(stages, writer, follows_shapes),
        stages=textwrap.indent("\n".join(calls), "    "),
    )
    helpers = [
        code for name, code in python_source.HELPERS.items() if any(f"{name}(" in part for part in parts)
    ]
    return "\n\n".join([_HEAD, *helpers, *parts, scan])


def _shape_check(stages: Sequence[Stage], writer: Writer, follows_shapes: bool) -> str:
    """The lines that refuse inputs for which the source was not written."""
    shapes = [tuple(x.type.shape) for x in writer.program.inputs]
    written = [x for stage in stages if stage.entries for x in (stage.cut, *stage.entries.values())]
    if written and (follows_shapes or writer.holds_shapes(written)):
        return _SHAPE_CHECK.format(measure="x.shape", what="shapes", expected=shapes)
    if any(stage.unmixed_axes for stage in stages):
        return _SHAPE_CHECK.format(measure="x.ndim", what="numbers of axes", expected=[*map(len, shapes)])
    return ""


def _function(header: str, docstring: str, lines: Sequence[str]) -> str:
    return "\n    ".join([f"def {header}:", f'"""{docstring}"""', *lines]) + "\n"


def _element(stage: Stage, family: Family, writer: Writer, name: str) -> str:
    leaf, entries = writer.arguments["carry"][stage.leaves[0]], stage.entries or {}
    lines = [*writer.lines([leaf, stage.cut, *entries.values()]), "return {"]
    lines += [f'    "{entry}": jnp.full_like({leaf}, {text(x)}),' for entry, x in entries.items()]
    lines += [f"}}, jnp.full_like({leaf}, {text(stage.cut)}, bool)"]
    form = family.apply(_plainly, {x: sympy.Symbol(x) for x in entries}, sympy.Symbol("y"))
    return _function(
        f"{name}(carry, row)", f"A row as the map `y -> {text(form)}`, and whether it drops `y`.", lines
    )


def _plainly(function: str, *operands: Any) -> Any:
    """A call in which no bound is infinite."""
    return sympy.Mul(*operands) if function.startswith("scale") else python_source.call(function, *operands)


def _combine(family: Family, writer: Writer, reverse: bool, name: str, has_infinities: bool) -> str:
    write = python_source.call if has_infinities else _plainly
    lines, elements = writer.lines([family.temperature]), []
    for number, side in enumerate(("earlier", "later"), 1):
        elements.append({entry: sympy.Symbol(f"{entry}{number}") for entry in family.entries})
        values = ", ".join(f'{side}["{entry}"]' for entry in family.entries)
        lines.append(f"{', '.join(map(str, elements[-1].values()))} = {values}")
    composed = family.compose(write, *(reversed(elements) if reverse else elements))
    lines += ["return {", *(f'    "{entry}": {text(x)},' for entry, x in composed.items()), "}"]
    docstring = f"Two stretches of rows as one. The {'later' if reverse else 'earlier'} one acts first."
    return _function(f"{name}(earlier, later)", docstring, lines)


def _matrix_functions(stage: Stage, writer: Writer, reverse: bool, names: dict[str, str]) -> str:
    axes, front = stage.unmixed_axes, tuple(range(len(stage.unmixed_axes)))
    is_float = jnp.issubdtype(writer.program.inputs[stage.leaves[0]].type.dtype, jnp.inexact)
    return _MATRIX.format(
        **names,
        **(_FOR_FLOATS if is_float else _FOR_INTEGERS),
        names="The carry's " + " and ".join(f"`{name}`" for name in stage.names),
        for_each=f", for each place along the axes {list(axes)}, which the step never mixes" if axes else "",
        leaves=list(stage.leaves),
        moved="leaves[i]" if axes == front else f"jnp.moveaxis(leaves[i], {axes}, {front})",
        batch=f"*x.shape[:{len(axes)}], " if axes else "",
        first="later" if reverse else "earlier",
        second="earlier" if reverse else "later",
    )
