"""`lax.scan` by linear scans, whose `a`, `b` and cut are read from the program of the loop's body.

The body is run with one leaf of the carry left unknown. `affine_rules` follows that leaf through it.
"""

import contextlib
import graphlib
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from returnscan.arguments.contents import copy_if_numpy
from returnscan.arguments.settings import one_of, switch
from returnscan.backend.choice import METHODS
from returnscan.backend.placement import full_as
from returnscan.backend.programs import Program, Value, as_weak_as
from returnscan.estimators.affine_rules import Form, NotAffine, Rule
from returnscan.estimators.scans import linear_scan, segmented_scan
from returnscan.scan import rows
from returnscan.scan.arrays import spread
from returnscan.scan.linear import continue_from
from returnscan.scan.operator import Affine, Tree, apply

Step = Callable[[Tree, Tree], tuple[Tree, Tree]]


def affine_scan(
    step: Step,
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    *,
    reverse: bool = False,
    unroll: int | bool = 1,
    method: str = "auto",
) -> tuple[Tree, Tree]:
    """What `jax.lax.scan(step, init, xs, length, reverse)` gives, by linear scans derived from `step`.

    The carry's leaves must have an order in which each one's next value is affine, element by element, in its
    own previous value. It may be any function of the row and of the leaves before it, and the output may be
    any function at all. A `where` that drops the carry is a cut, and contains a NaN.

    This is decided from the traced program. Any other step is a `ValueError` that names the operation and its
    line, or the leaves at fault. `step` is traced anew on each call, which is slow outside `jax.jit`.

    One limit remains. Every method but `"serial"` multiplies the factors of many rows together. If they are
    larger than 1, that product can overflow where the loop's value does not: `2*y + x` can give NaN after 300
    rows of zeros. A product that underflows likewise loses a very large `y`.

    Args:
        step: a function of `(carry, row)` that gives `(carry, output)`.
        init: the first carry, a pytree.
        xs: the rows, a pytree of arrays `[T, ...]`, or None.
        length: the number of rows, which is needed only if `xs` holds no array.
        reverse: start from the last row.
        unroll: has no effect. It is accepted so that a call of `jax.lax.scan` can be pasted as it is.
        method: as for `linear_scan`. The kernel takes real floats, so under `"native"` a leaf of integers,
            booleans or complex numbers runs as under `"auto"`.

    Returns:
        The last carry, and the stacked outputs.

    References:
        Blelloch (1990), Prefix Sums and Their Applications.
    """
    one_of("auto", *METHODS)("method", method)
    reverse = switch("reverse", reverse)
    init, xs = jax.tree.map(copy_if_numpy, (init, xs))
    body = Body(step, init, xs, length)
    first = [jnp.asarray(x, old.type.dtype) for x, old in zip(jax.tree.leaves(init), body.old, strict=True)]
    fixed = {old: x for old, new, x in zip(body.old, body.new, first, strict=True) if old is new}
    columns = dict(zip(body.row, map(jnp.asarray, jax.tree.leaves(xs)), strict=True))

    def on_each_row(function: Callable[[dict[Value, Array]], Any]) -> Any:
        def on_row(row: list[Array]) -> Any:
            return function(fixed | dict(zip(columns, row, strict=True)))

        if body.program.can_be_vectorised:
            with contextlib.suppress(NotImplementedError):  # A few operations have no rule for vmap.
                return jax.vmap(on_row, axis_size=body.length)(list(columns.values()))
        return lax.scan(lambda _, row: (None, on_row(row)), None, list(columns.values()), body.length)[1]

    def keep(values: list[Value]) -> None:
        columns.update(zip(values, on_each_row(partial(body.program.evaluate, values)), strict=True))

    def keep_custom_calls() -> None:
        """Run each function with its own backward pass once, so that it gets its whole gradient at once."""
        for op in body.program.leading_to(body.program.outputs, columns):
            if op.has_own_backward_pass and body.program.inputs_of(op.outputs[0]) <= {*columns, *fixed}:
                keep(op.outputs)

    def note(leaf: int, after: Array) -> None:
        """Given a leaf after each row, note what it is before each row, and at the end."""
        start, old = first[leaf][None], body.old[leaf]
        carries = jnp.concatenate([after, start] if reverse else [start, after])
        columns[old], last[leaf] = (carries[1:], carries[0]) if reverse else (carries[:-1], carries[-1])

    last, scan = list(first), partial(_scan, reverse=reverse, method=method)
    for leaf in body.order:
        keep_custom_calls()
        old, new, coefficients = body.old[leaf], body.new[leaf], partial(body.coefficients, leaf)
        if old in body.program.inputs_of(new):
            after = scan(on_each_row(coefficients), first[leaf])
        else:
            [after] = on_each_row(partial(body.program.evaluate, [new]))
        note(leaf, after)
        if stopped := body.stopped(leaf):
            keep(stopped)  # With these as constants, the steps have the loop's derivative.
            change = _change(on_each_row(coefficients), first[leaf], columns[old], scan)
            after = _with_derivative_of(change, lax.stop_gradient(after))
            note(leaf, after)
        columns[new] = after
    keep_custom_calls()
    outputs = on_each_row(partial(body.program.evaluate, body.program.outputs[len(first) :]))
    results = jax.tree.unflatten(jax.tree.structure(body.program.result), [*last, *outputs])
    return jax.tree.map(as_weak_as, results, type(results)(body.result_types))


def _change(steps: Affine, first: Array, before: Array, scan: Callable[[Affine, Array], Array]) -> Array:
    """Zeros with the derivative of the scan of `steps`, whose values `before` each row are known.

    Scanning for the values again could amplify their rounding errors, since these factors are not the loop's.
    """
    cut = False if steps.cut is None else steps.cut
    after = apply(steps._replace(cut=cut), lax.stop_gradient(before).astype(steps.b.dtype))
    b, start = (_with_derivative_of(x, jnp.zeros_like(x)) for x in (after, first))
    return scan(steps._replace(b=b), start)


@jax.custom_jvp
def _with_derivative_of(other: Array, x: Array) -> Array:
    return x


_with_derivative_of.defjvp(lambda arrays, changes: (_with_derivative_of(*arrays), changes[0]))


def _scan(steps: Affine, first: Array, reverse: bool, method: str) -> Array:
    """One leaf after each row."""
    a, b, cut = steps
    kind, first = first.dtype, first.astype(b.dtype)
    if jnp.issubdtype(b.dtype, jnp.floating):
        return linear_scan(a, b, initial=first[None], resets=cut, reverse=reverse, method=method).astype(kind)

    def combine(earlier: Any, later: Any) -> Any:
        (inner_a, inner_b), (outer_a, outer_b) = (later, earlier) if reverse else (earlier, later)
        return outer_a * inner_a, outer_b + outer_a * inner_b

    steps = Affine(spread(a, b), b, spread(False if cut is None else cut, b))
    a, b, cut = continue_from(first[None], steps, rows.first(b, 0, reverse))
    maps, method = (a, b), method.replace("native", "auto")
    return segmented_scan(combine, maps, cut, reverse=reverse, method=method)[1].astype(kind)


class Body:
    """A loop's body: the carry's leaves `old` and `new`, and the `order` to solve those that change."""

    def __init__(self, step: Step, init: Tree, xs: Tree, length: int | None = None) -> None:
        if not callable(step):
            raise TypeError(f"step must be a function of (carry, row), got {step!r:.60}")
        if not jax.tree.leaves(xs) and length is None:
            raise ValueError(f"xs must hold an array, got {xs!r}; without one, pass length")
        types = []

        @wraps(step)
        def watched(carry: Tree, row: Tree) -> tuple[Tree, Tree]:
            types.append(jax.tree.map(jax.typeof, (carry, row)))
            return step(carry, row)

        # lax.scan checks the arguments, and settles the type of a Python number.
        with jax.disable_jit(False):
            self.result_types = jax.eval_shape(lambda: lax.scan(watched, init, xs, length))
        given: Any = next((np.shape(x)[0] for x in jax.tree.leaves(xs)), length)
        self.length: Any = given if jax.export.is_symbolic_dim(given) else int(given)
        self.program = Program(step, *types[-1])
        self.names = [f"carry{jax.tree_util.keystr(path)}" for path, _ in jax.tree.leaves_with_path(init)]
        count = len(self.names)
        self.old, self.row = self.program.inputs[:count], self.program.inputs[count:]
        self.new = self.program.outputs[:count]
        for op in self.program.instructions:
            if op.has_effects:
                raise NotAffine(f"`{op.name}` at {op.place} has a side effect, which needs a loop")
        reads = [self.program.inputs_of(new) - {old} for old, new in zip(self.old, self.new, strict=True)]
        graph = {leaf: [i for i in range(count) if self.old[i] in reads[leaf]] for leaf in range(count)}
        try:
            order = list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            names = " and ".join(self.names[leaf] for leaf in sorted(set(error.args[1])))
            raise NotAffine(f"{names} are each made from another's previous value") from None
        self.order = [leaf for leaf in order if self.old[leaf] is not self.new[leaf]]

    def made_from(self, leaf: int) -> set[Value]:
        """A leaf, and all that is made from it on the way to its next value."""
        made = {self.old[leaf]}
        for op in self.program.leading_to([self.new[leaf]]):
            if made.intersection(op.inputs):
                made.update(op.outputs)
        return made

    def stopped(self, leaf: int) -> list[Value]:
        """What `stop_gradient` makes of a leaf, on the way to its next value."""
        if not jnp.issubdtype(self.old[leaf].type.dtype, jnp.inexact):
            return []
        stops = [op.outputs[0] for op in self.program.instructions if op.name == "stop_gradient"]
        made = self.made_from(leaf)
        return [value for value in stops if value in made]

    def coefficients(self, leaf: int, known: Mapping[Value, Any]) -> Affine:
        """One row's step for a leaf that reads itself, from the row and earlier leaves; no cut is None."""
        old, name, shape = self.old[leaf], self.names[leaf], self.old[leaf].type.shape
        rule = Rule(name, old.type, [value.type.dtype for value in self.made_from(leaf)])
        [y] = self.program.evaluate([self.new[leaf]], {**known, old: Form(1, None, False)}, rule)
        y = y if isinstance(y, Form) else Form(*rule.parts(y))
        if y.sources is not None and np.any((y.sources != rule.sources(None, shape)) & (y.sources >= 0)):
            raise NotAffine(f"{y.moved_by} moves elements of {name} to other places")
        a, cut = jnp.array(y.a, rule.dtype, ndmin=len(shape)), jnp.array(y.cut, bool, ndmin=len(shape))
        return Affine(a, full_as(old.type, rule.term(y), rule.dtype), None if y.cut is False else cut)
