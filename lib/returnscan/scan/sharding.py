"""The linear scan with time split over the devices of a mesh axis, inside `jax.shard_map`.

A mesh axis of None means that time is not split.
"""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from returnscan.scan import rows, serial
from returnscan.scan.arrays import ArrayLike, spread
from returnscan.scan.linear import LinearScan, continue_from
from returnscan.scan.operator import IDENTITY, Affine, compose


def numbers(x: ArrayLike, axis: int, mesh_axis: Hashable | None) -> tuple[Array, int]:
    """The numbers of this device's rows in the whole sequence, and the length of that sequence."""
    local, length = rows.numbers(x, axis), np.shape(x)[axis]
    if mesh_axis is None:
        return local, length
    return local + lax.axis_index(mesh_axis) * length, lax.axis_size(mesh_axis) * length


def first(x: ArrayLike, axis: int, reverse: bool, mesh_axis: Hashable | None) -> Array:
    """True on the row at which a scan of the whole sequence starts."""
    number, length = numbers(x, axis, mesh_axis)
    return number == (length - 1 if reverse else 0)


def across(scan: LinearScan, steps: Affine, *, axis: int, reverse: bool, mesh_axis: Hashable | None) -> Array:
    """`scan` of the whole sequence, of which `steps` is this device's part.

    Each device composes its part into one map per column. Those maps are all that travels: composed in
    turn, they give every device the value that its first row continues from.
    """
    local = scan(steps, axis=axis, reverse=reverse)
    if mesh_axis is None:
        return local

    steps = steps._replace(cut=steps.cut | first(local, axis, reverse, mesh_axis))
    cut = jnp.any(spread(steps.cut, local), axis, keepdims=True)
    gain = jnp.prod(spread(jnp.where(cut, 1, steps.a), local), axis, keepdims=True)
    summary = Affine(gain, rows.final(local, axis, reverse), cut)

    summaries = jax.tree.map(lambda x: lax.all_gather(x, mesh_axis, axis=axis, tiled=True), summary)
    carries = rows.previous(serial.scan(compose, IDENTITY, summaries, axis, reverse).b, 0, axis, reverse)
    carry = rows.at(carries, lax.axis_index(mesh_axis), axis)
    return scan(continue_from(carry, steps, rows.first(local, axis, reverse)), axis=axis, reverse=reverse)
