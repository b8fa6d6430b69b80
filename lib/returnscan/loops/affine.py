"""`lax.scan` by linear scans, whose `a`, `b` and cut are read from the program of the loop's body.

The body is run with one leaf of the carry left unknown. `rules` follows that leaf through it.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from returnscan.arguments.contents import copy_if_numpy
from returnscan.arguments.settings import one_of, switch
from returnscan.arrays import rows
from returnscan.arrays.operations import spread
from returnscan.backend.computation import METHODS
from returnscan.estimators.scans import linear_scan, segmented_scan
from returnscan.loops.body import Body, Step
from returnscan.loops.traced_function import Value, as_weak_as
from returnscan.scan.linear import continue_from
from returnscan.scan.operator import Affine, Tree, apply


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

        if body.traced.can_be_vectorised:
            with contextlib.suppress(NotImplementedError):  # A few operations have no rule for vmap.
                return jax.vmap(on_row, axis_size=body.length)(list(columns.values()))
        return lax.scan(lambda _, row: (None, on_row(row)), None, list(columns.values()), body.length)[1]

    def evaluate_once(values: list[Value]) -> None:
        columns.update(zip(values, on_each_row(partial(body.traced.evaluate, values)), strict=True))

    def evaluate_custom_calls() -> None:
        """Run each function with its own backward pass once, so that it gets its whole gradient at once."""
        for op in body.traced.leading_to(body.traced.outputs, columns):
            if op.has_own_backward_pass and body.traced.inputs_of(op.outputs[0]) <= {*columns, *fixed}:
                evaluate_once(op.outputs)

    def record_leaf(leaf: int, after: Array) -> None:
        """Given a leaf after each row, record what it is before each row, and at the end."""
        start, old = first[leaf][None], body.old[leaf]
        carries = jnp.concatenate([after, start] if reverse else [start, after])
        columns[old], last[leaf] = (carries[1:], carries[0]) if reverse else (carries[:-1], carries[-1])

    last, scan = list(first), partial(_scan, reverse=reverse, method=method)
    for leaf in body.order:
        evaluate_custom_calls()
        old, new, coefficients = body.old[leaf], body.new[leaf], partial(body.coefficients, leaf)
        if old in body.traced.inputs_of(new):
            after = scan(on_each_row(coefficients), first[leaf])
        else:
            [after] = on_each_row(partial(body.traced.evaluate, [new]))
        record_leaf(leaf, after)
        if stopped := body.stopped(leaf):
            evaluate_once(stopped)  # With these as constants, the steps have the loop's derivative.
            change = _change(on_each_row(coefficients), first[leaf], columns[old], scan)
            after = _with_derivative_of(change, lax.stop_gradient(after))
            record_leaf(leaf, after)
        columns[new] = after
    evaluate_custom_calls()
    outputs = on_each_row(partial(body.traced.evaluate, body.traced.outputs[len(first) :]))
    results = jax.tree.unflatten(jax.tree.structure(body.traced.result), [*last, *outputs])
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
