"""One row after another: T steps of work, T deep."""

import jax
import jax.numpy as jnp

from returnscan.scan.arrays import Operation
from returnscan.scan.operator import Combine, Tree


@Operation
def scan(combine: Combine, identity: Tree, elements: Tree, axis: int, reverse: bool) -> Tree:
    """Every running combination of `elements`. `combine` gets its operands in the order of the scan."""

    def step(total: Tree, element: Tree) -> tuple[Tree, Tree]:
        total = combine(total, element)
        return total, total

    rows = jax.tree.map(lambda x: jnp.moveaxis(x, axis, 0), elements)
    start = jax.tree.map(lambda x, fill: jnp.full_like(x[0], fill), rows, identity)
    _, totals = jax.lax.scan(step, start, rows, reverse=reverse)
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, axis), totals)
