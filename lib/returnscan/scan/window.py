"""A sliding window over the operator, at a cost that does not depend on its length."""

import jax
from jax import Array

from returnscan.arrays import rows
from returnscan.arrays.operations import cast, spread, where
from returnscan.scan.linear import LinearScan, continue_from
from returnscan.scan.operator import IDENTITY, Affine, apply


def slide(scan: LinearScan, steps: Affine, innermost: Array, length: int, *, axis: int) -> Array:
    """Row t: `steps[t]` after `steps[t+1]` ... after `steps[t+length-1]`, applied to `innermost[t+length]`.

    The last row must be cut. Split time into blocks of `length` rows: every window is then the tail of one
    block and the head of the next, and scans within the blocks give all tails and all heads.
    """
    if length == 0:
        return spread(innermost, steps.b)
    spare = -innermost.shape[axis] % length

    def blocks(x: Array, fill: float) -> Array:
        # The blocks lie side by side, as columns: many short scans, one after another, would be slow.
        padded = rows.pad(spread(x, innermost), 0, spare, fill, axis)
        return rows.split(padded, length, axis).swapaxes(axis, axis + 1)

    steps = jax.tree.map(blocks, steps, IDENTITY)
    from_head = apply(_heads(scan, steps, axis), blocks(innermost, 0))
    whole = apply(_tails(scan, steps, axis), rows.previous(from_head, 0, axis + 1, True))
    return rows.pad(rows.join(whole.swapaxes(axis, axis + 1), axis), 0, -spare, 0, axis)


def _tails(scan: LinearScan, steps: Affine, axis: int) -> Affine:
    """For each row, the composition of its own step and all later ones."""
    number = rows.numbers(steps.b, axis)
    cut = number <= rows.largest(where(steps.cut, number, -1), axis)
    factors = continue_from(1, Affine(steps.a, 0, cut), rows.first(number, axis, True))
    return Affine(scan(factors, axis=axis, reverse=True), scan(steps, axis=axis, reverse=True), cut)


def _heads(scan: LinearScan, steps: Affine, axis: int) -> Affine:
    """For each row, the composition of all earlier steps."""
    number = rows.numbers(steps.b, axis)
    cut = -number < rows.largest(where(steps.cut, -number, -number.shape[axis]), axis)
    one_at_first = spread(cast(number == 0, steps.b.dtype), steps.b)
    a = scan(Affine(rows.previous(steps.a, 1, axis, False), one_at_first, cut), axis=axis, reverse=False)
    sums = scan(Affine(1, apply(Affine(a, 0, cut), steps.b), False), axis=axis, reverse=False)
    return Affine(a, rows.previous(sums, 0, axis, False), cut)
