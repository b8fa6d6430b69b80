"""`chunked` for an accelerator, where each trip round a loop is a launch: short blocks, written out."""

import itertools

import jax
import jax.numpy as jnp

from returnscan.arrays import rows
from returnscan.scan import chunked
from returnscan.scan.operator import Combine, Tree

BLOCK = 8  # Longer blocks save no launches, and take longer to compile.


def scan(combine: Combine, identity: Tree, elements: Tree, axis: int, reverse: bool) -> Tree:
    """Like `serial.scan`, with no loop in the program."""
    return chunked.scan(combine, identity, elements, axis, reverse, BLOCK, _written_out)


def _written_out(combine: Combine, identity: Tree, elements: Tree, axis: int, reverse: bool) -> Tree:
    def row(t: int) -> Tree:
        return jax.tree.map(lambda x: rows.between(x, t, t + 1, axis), elements)

    order = -1 if reverse else 1
    each = map(row, range(jax.tree.leaves(elements)[0].shape[axis])[::order])
    totals = list(itertools.accumulate(each, combine))[::order]
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis), *totals)
