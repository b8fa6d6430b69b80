"""A tree of combinations: 2T steps of work, 2 log T deep."""

import jax

from returnscan.scan.operator import Combine, Tree


def scan(combine: Combine, identity: Tree, elements: Tree, axis: int, reverse: bool) -> Tree:
    """Like `serial.scan`. A tree never starts from nothing, so it has no use for `identity`."""
    return jax.lax.associative_scan(combine, elements, reverse=reverse, axis=axis)
