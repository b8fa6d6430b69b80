"""One row after another: T steps of work, T deep."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from returnscan.arrays.operations import Operation, spread
from returnscan.scan.operator import Affine, Combine, Tree


@Operation
def scan(combine: Combine, identity: Tree, elements: Tree, axis: int, reverse: bool) -> Tree:
    """Every running combination of `elements`. `combine` gets its operands in the order of the scan."""

    def step(total: Tree, element: Tree) -> tuple[Tree, Tree]:
        total = combine(total, element)
        return total, total

    rows = jax.tree.map(lambda x: jnp.moveaxis(x, axis, 0), elements)
    start = jax.tree.map(lambda x, fill: jnp.full_like(x[0], fill), rows, identity)
    _, totals = lax.scan(step, start, rows, reverse=reverse)
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, axis), totals)


@Operation
def apply_in_turn(steps: Affine, axis: int, reverse: bool) -> Array:
    """The linear scan, whose loop need carry only `y`, and can write each `y[t]` over `b[t]`."""
    a, b, cut = (jnp.moveaxis(x, axis, 0) for x in steps)

    def row(x: Array, t: Any) -> Array:
        if x.shape[0] == 1:
            return x[0]
        return lax.dynamic_index_in_dim(x, t, keepdims=False, allow_negative_indices=False)

    def step(done: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (y, results), t = state, b.shape[0] - 1 - done if reverse else done
        term = row(results, t)
        y = jnp.where(spread(row(cut, t), term), term, term + row(a, t) * y)
        return y, lax.dynamic_update_index_in_dim(results, y, t, 0, allow_negative_indices=False)

    _, results = lax.fori_loop(1, b.shape[0], step, (b[-1 if reverse else 0], b))
    return jnp.moveaxis(results, 0, axis)
