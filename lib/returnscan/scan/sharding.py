"""The linear scan with time split over the devices of a mesh axis, inside `jax.shard_map`.

A mesh axis of None means that time is not split.
"""

from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from returnscan.arrays import rows
from returnscan.arrays.operations import ArrayLike, cast, spread
from returnscan.scan import serial
from returnscan.scan.linear import LinearScan, continue_from
from returnscan.scan.operator import IDENTITY, Affine, compose


def length(x: ArrayLike, axis: int, mesh_axis: Hashable | None) -> int:
    """The length of the whole sequence."""
    return np.shape(x)[axis] * (1 if mesh_axis is None else lax.axis_size(mesh_axis))


def numbers(x: ArrayLike, axis: int, mesh_axis: Hashable | None) -> Array:
    """The numbers of this device's rows in the whole sequence."""
    local = rows.numbers(x, axis)
    return local if mesh_axis is None else local + lax.axis_index(mesh_axis) * np.shape(x)[axis]


def first(x: ArrayLike, axis: int, reverse: bool, mesh_axis: Hashable | None) -> Array:
    """True on the row at which a scan of the whole sequence starts."""
    return numbers(x, axis, mesh_axis) == (length(x, axis, mesh_axis) - 1 if reverse else 0)


def following(x: Array, axis: int, mesh_axis: Hashable | None) -> Array:
    """`x[t+1]` in the whole sequence, and 0 after its last row."""
    local = rows.previous(x, 0, axis, True)
    if mesh_axis is None:
        return local
    first_rows = lax.all_gather(rows.between(x, 0, 1, axis), mesh_axis, axis=axis, tiled=True)
    from_next_device = rows.at(rows.previous(first_rows, 0, axis, True), lax.axis_index(mesh_axis), axis)
    return jnp.where(rows.first(x, axis, True), from_next_device, local)


def running_count(flags: Array, axis: int, mesh_axis: Hashable | None) -> Array:
    """How many flags of the whole sequence are set, up to and including each of this device's rows."""
    local = rows.running_count(flags, axis)
    if mesh_axis is None:
        return local
    totals = lax.all_gather(rows.final(local, axis, False), mesh_axis, axis=axis, tiled=True)
    return local + rows.at(jnp.cumsum(totals, axis) - totals, lax.axis_index(mesh_axis), axis)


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
    gain = jnp.prod(spread(cast(jnp.where(cut, 1, steps.a), local.dtype), local), axis, keepdims=True)
    summary = Affine(gain, rows.final(local, axis, reverse), cut)

    summaries = jax.tree.map(lambda x: lax.all_gather(x, mesh_axis, axis=axis, tiled=True), summary)
    carries = rows.previous(serial.scan(compose, IDENTITY, summaries, axis, reverse).b, 0, axis, reverse)
    carry = rows.at(carries, lax.axis_index(mesh_axis), axis)
    return scan(continue_from(carry, steps, rows.first(local, axis, reverse)), axis=axis, reverse=reverse)
