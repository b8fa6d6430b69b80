"""Serial inside blocks, all blocks at once, and the operator between them: 2T steps of work."""

from collections.abc import Callable

import jax

from returnscan.arrays import rows
from returnscan.scan import serial
from returnscan.scan.operator import Combine, Tree

BLOCK = 64


def scan(
    combine: Combine,
    identity: Tree,
    elements: Tree,
    axis: int,
    reverse: bool,
    block: int = BLOCK,
    in_turn: Callable[..., Tree] = serial.scan,
) -> Tree:
    """Like `serial.scan`. The blocks' totals are scanned the same way, so `in_turn` never exceeds a block."""
    length = jax.tree.leaves(elements)[0].shape[axis]
    if length <= block:
        return in_turn(combine, identity, elements, axis, reverse)

    spare = -length % block
    before, after = (spare, 0) if reverse else (0, spare)
    padded = jax.tree.map(lambda x, fill: rows.pad(x, before, after, fill, axis), elements, identity)
    blocks = jax.tree.map(lambda x: rows.split(x, block, axis), padded)

    within = in_turn(combine, identity, blocks, axis + 1, reverse)
    totals = jax.tree.map(lambda x: rows.join(rows.final(x, axis + 1, reverse), axis), within)
    running = scan(combine, identity, totals, axis, reverse, block, in_turn)
    carries = jax.tree.map(lambda x, fill: rows.previous(x, fill, axis, reverse), running, identity)

    whole = combine(jax.tree.map(lambda x: rows.split(x, 1, axis), carries), within)
    return jax.tree.map(lambda x: rows.pad(rows.join(x, axis), -before, -after, 0, axis), whole)
